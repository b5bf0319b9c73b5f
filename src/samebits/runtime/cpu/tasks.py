"""Compiled tasks behind one kind of address, so that one loop can run any of them."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

ARRAYS = 6  # that a task may be given
MAX_PLAN_BYTES = 1024

_TASK = ir.FunctionType(ir.VoidType(), [ir.IntType(64)] * 4)


@intrinsic
def posted(context: Any, task: Any, plan: Any, address: Any) -> Any:
    """Writes the plan at `address`, and gives the address of a function that any thread can `call_task`."""
    given = plan, types.UniTuple(types.intp, ARRAYS), types.intp, types.intp

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        from samebits.runtime.cpu.compiler.functions import call_unchecked

        _, plan, address = arguments
        if context.get_abi_sizeof(plan.type) > MAX_PLAN_BYTES:
            raise TypeError(f"the plan of {task.value.py_func} is too large")
        builder.store(plan, builder.inttoptr(address, plan.type.as_pointer()))
        entry = ir.Function(builder.module, _TASK, builder.module.get_unique_name("entry"))
        entry.linkage, inner = "internal", ir.IRBuilder(entry.append_basic_block())
        values = [
            inner.load(inner.inttoptr(at, context.get_value_type(kind).as_pointer()))
            for at, kind in zip(entry.args[:2], given, strict=False)
        ]
        call_unchecked(inner, task.value, given, [*values, *entry.args[2:]])
        inner.ret_void()
        return builder.ptrtoint(entry, address.type)

    return types.intp(task, plan, types.intp), generate


@intrinsic
def call_task(context: Any, entry: Any, plan: Any, arrays: Any, index: Any, scratch: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.call(builder.inttoptr(arguments[0], _TASK.as_pointer()), arguments[1:])

    return types.void(*[types.intp] * 5), generate
