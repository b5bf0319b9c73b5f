"""Switches the calling thread's flush-to-zero modes."""

import platform
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from samebits.cpu.jit import kernel

_ARM = platform.machine().lower() in ("aarch64", "arm64")
_FLUSH_BITS = 1 << 24 if _ARM else 1 << 15 | 1 << 6  # FPCR.FZ, or MXCSR.FTZ and MXCSR.DAZ


def _call(builder: Any, name: str, returns: Any, *arguments: Any) -> Any:
    signature = ir.FunctionType(returns, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


@intrinsic
def _read_mode(typing_context: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        if _ARM:
            return _call(builder, "llvm.aarch64.get.fpcr", ir.IntType(64))
        slot = cgutils.alloca_once(builder, ir.IntType(32))
        _call(builder, "llvm.x86.sse.stmxcsr", ir.VoidType(), slot)
        return builder.zext(builder.load(slot), ir.IntType(64))

    return types.int64(), generate


@intrinsic
def _write_mode(typing_context: Any, mode: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        if _ARM:
            _call(builder, "llvm.aarch64.set.fpcr", ir.VoidType(), arguments[0])
        else:
            slot = cgutils.alloca_once_value(builder, builder.trunc(arguments[0], ir.IntType(32)))
            _call(builder, "llvm.x86.sse.ldmxcsr", ir.VoidType(), slot)

    return types.void(types.int64), generate


@kernel
def stop_flushing() -> int:
    """Returns the mode to give to `restore`."""
    mode: int = _read_mode()
    _write_mode(mode & ~_FLUSH_BITS)
    return mode


@kernel
def restore(mode: int) -> None:
    _write_mode(mode)
