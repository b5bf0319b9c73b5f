"""Makes a kernel's machine code: it and all that it calls, behind Numba's wrapper for calls from Python."""

from types import FunctionType, SimpleNamespace
from typing import Any

from llvmlite import binding as llvm, ir
from numba.core.environment import Environment
from numba.core.funcdesc import FunctionDescriptor

from samebits.runtime.cpu.compiler.functions import call, new_module, translated
from samebits.runtime.cpu.compiler.numba_parts import CONTEXT, COUNTING
from samebits.runtime.cpu.compiler.ownership import retain
from samebits.runtime.cpu.compiler.values import as_llvm, from_llvm
from samebits.runtime.cpu.loading import Binary


def binary_of(function: FunctionType, kinds: tuple[Any, ...], name: str, machine: Any) -> Binary:
    """`name` must differ from that of any other code, in any process."""
    returns = translated(function, True, kinds).returns
    described = FunctionDescriptor(
        True, __name__, name, name, "", None, returns, None, (), (), argtypes=kinds
    )
    environment, module = Environment({}), new_module()
    _define_entry(module, function, described)
    variable = CONTEXT.get_env_name(described)
    CONTEXT.declare_env_global(module, variable)
    modules = [module]
    library = SimpleNamespace(add_ir_module=modules.append)
    COUNTING.create_cpython_wrapper(library, described, environment, None, release_gil=True)
    entry = described.llvm_cpython_wrapper_name
    code = _assembled(_linked(modules), entry, machine)
    return Binary(code, entry, variable, returns, tuple(environment.consts))


def _define_entry(module: Any, function: FunctionType, described: Any) -> None:
    convention, kinds, returns = CONTEXT.call_conv, described.argtypes, described.restype
    entry = ir.Function(module, convention.get_function_type(returns, kinds), described.llvm_func_name)
    builder, start = ir.IRBuilder(entry.append_basic_block()), entry.append_basic_block()
    builder.branch(start)
    builder.position_at_end(start)
    given = zip(kinds, convention.decode_arguments(builder, kinds, entry), strict=True)
    inlined = SimpleNamespace(py_func=function, is_inlined=True)
    result, is_owned = call(builder, inlined, tuple(from_llvm(builder, *each) for each in given))
    if not is_owned:
        retain(builder, result)
    convention.return_value(
        builder, CONTEXT.get_return_value(builder, returns, as_llvm(builder, result, returns))
    )


def _linked(modules: list[Any]) -> Any:
    callees, waiting = {}, list(modules[0].callees.values())
    for each in waiting:
        if each.name not in callees:
            callees[each.name] = each.text
            waiting += each.callees.values()
    whole, *others = map(llvm.parse_assembly, [*map(str, modules), *callees.values()])
    for other in others:
        whole.link_in(other)
    whole.verify()
    return whole


def _assembled(module: Any, entry: str, machine: Any) -> bytes:
    # Were they internal from the start, LLVM would inline each one that has a single caller, however large.
    _set_linkage(module, entry, "linkonce_odr")
    options = llvm.create_pipeline_tuning_options(speed_level=3)
    options.loop_vectorization, options.slp_vectorization = True, False
    passes = llvm.create_pass_builder(machine, options)
    passes.getModulePassManager().run(module, passes)
    _set_linkage(module, entry, "internal")
    return machine.emit_object(module)


def _set_linkage(module: Any, entry: str, linkage: str) -> None:
    for function in module.functions:
        if (
            not function.is_declaration
            and function.name != entry
            and function.linkage != llvm.Linkage.internal
        ):
            function.linkage = linkage
