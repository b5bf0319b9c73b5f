"""Lets many kernels share one large helper, which each would otherwise compile for itself.

One kernel gives the helper's address, and the others call that. The helper returns an integer. Nothing checks
that they pass the types for which it was compiled.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic


@intrinsic
def entry_of(context: Any, helper: Any, arguments: Any) -> Any:
    """For arguments of the same types as these."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        from samebits.runtime.cpu.compiler.functions import translated

        callee = translated(helper.value.py_func, False, tuple(arguments))
        if callee.returns != types.int64:
            raise TypeError(f"{callee.name} must return an int64")
        builder.module.callees[callee.name] = callee
        function = cgutils.get_or_insert_function(builder.module, callee.form, callee.name)
        return builder.ptrtoint(function, ir.IntType(64))

    return types.int64(helper, arguments), generate


@intrinsic
def call_at(context: Any, entry: Any, arguments: Any) -> Any:
    """What the helper raises, the caller raises too."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        own, given = builder.function, cgutils.unpack_tuple(builder, values[1])
        result = cgutils.alloca_once(builder, ir.IntType(64))
        passed = [builder.bitcast(result, own.args[0].type), own.args[1], *given]
        form = ir.FunctionType(own.ftype.return_type, [each.type for each in passed])
        status = builder.call(builder.inttoptr(values[0], form.as_pointer()), passed)
        with builder.if_then(builder.icmp_signed("!=", status, status.type(0)), likely=False):
            builder.ret(status)
        return builder.load(result)

    return types.int64(types.int64, arguments), generate
