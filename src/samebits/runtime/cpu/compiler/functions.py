"""Translates a function for the types of its arguments, and calls it from another.

Like Numba's, a function returns a status, and takes where to put its result and its exception first.
"""

import ast
import contextlib
import functools
import itertools
from types import FunctionType
from typing import Any, NamedTuple

from llvmlite import ir
from numba import types
from numba.core import cgutils

from samebits.runtime.cpu.compiler.numba_parts import CONTEXT
from samebits.runtime.cpu.compiler.ownership import retain
from samebits.runtime.cpu.compiler.statements import Statements, Widened, Widenings
from samebits.runtime.cpu.compiler.syntax import tree_of
from samebits.runtime.cpu.compiler.values import as_llvm, from_llvm, kind_of, merged

_PLAIN = CONTEXT.call_conv.get_function_type(types.none, ())
_NUMBERS = itertools.count()


class Translation(NamedTuple):
    name: str
    form: Any
    text: str  # of a module with just this function
    callees: dict[str, "Translation"]
    returns: Any
    may_raise: bool
    gives_ownership: bool


def new_module() -> Any:
    module = CONTEXT.codegen()._create_empty_module("samebits")
    module.callees = {}
    return module


@functools.cache
def translated(function: FunctionType, is_inlined: bool, kinds: tuple[Any, ...]) -> Translation:
    widenings: Widenings = {}
    while True:
        with contextlib.suppress(Widened):
            return _translate(function, is_inlined, kinds, widenings)


def _translate(
    function: FunctionType, is_inlined: bool, kinds: tuple[Any, ...], widenings: Widenings
) -> Translation:
    module, tree = new_module(), tree_of(function)
    form = ir.FunctionType(_PLAIN.return_type, [*_PLAIN.args, *map(CONTEXT.get_value_type, kinds)])
    own = ir.Function(module, form, f"samebits.{function.__name__}.{next(_NUMBERS)}")
    if is_inlined:
        own.attributes.add("alwaysinline")
    for pointer in own.args[:2]:
        pointer.add_attribute("noalias")
    entry, start = own.append_basic_block(), own.append_basic_block()
    ir.IRBuilder(entry).branch(start)
    builder = ir.IRBuilder(start)
    walk = Statements(function, builder, call, widenings)
    for name, kind, argument in zip(tree.args.args, kinds, own.args[2:], strict=True):
        walk.variables[name.arg] = from_llvm(builder, kind, argument)
    walk.run([*tree.body, ast.Return(lineno=tree.end_lineno or 0)])
    may_raise = any(isinstance(block.terminator, ir.Ret) for block in own.blocks)

    builder.position_at_end(own.append_basic_block())
    for block, _ in walk.returns:
        ir.IRBuilder(block).branch(builder.block)
    result = merged(builder, walk.returns)
    returns = kind_of(result)
    if walk.holders.slots:
        retain(builder, result)
        walk.holders.release(builder)
    packed = as_llvm(builder, result, returns)
    builder.store(packed, builder.bitcast(own.args[0], packed.type.as_pointer()))
    builder.ret(_PLAIN.return_type(0))
    return Translation(
        own.name, form, str(module), module.callees, returns, may_raise, bool(walk.holders.slots)
    )


def call(builder: Any, function: Any, arguments: tuple[Any, ...]) -> tuple[Any, bool]:
    """Returns the result, and whether the caller now owns its arrays."""
    plain = getattr(function, "py_func", function)
    missing = plain.__code__.co_argcount - len(arguments)
    if missing > 0:
        arguments += (plain.__defaults__ or ())[-missing:]
    kinds = tuple(map(kind_of, arguments))
    callee = translated(plain, getattr(function, "is_inlined", False), kinds)
    values = [as_llvm(builder, *each) for each in zip(arguments, kinds, strict=True)]
    status, result = _emit_call(builder, callee, builder.function.args[1], values)
    if callee.may_raise:
        with builder.if_then(builder.icmp_signed("!=", status, status.type(0)), likely=False):
            builder.ret(status)
    return from_llvm(builder, callee.returns, builder.load(result)), callee.gives_ownership


def call_unchecked(builder: Any, helper: Any, kinds: tuple[Any, ...], values: list[Any]) -> None:
    """From a function that has no status to return."""
    callee = translated(helper.py_func, helper.is_inlined, kinds)
    _emit_call(builder, callee, builder.alloca(_PLAIN.args[1].pointee), values)


def _emit_call(builder: Any, callee: Translation, exception: Any, values: list[Any]) -> tuple[Any, Any]:
    """Returns the status, and where the result is."""
    builder.module.callees[callee.name] = callee
    with builder.goto_entry_block():
        result = builder.alloca(CONTEXT.get_value_type(callee.returns))
    declared = cgutils.get_or_insert_function(builder.module, callee.form, callee.name)
    return builder.call(declared, [builder.bitcast(result, _PLAIN.args[0]), exception, *values]), result
