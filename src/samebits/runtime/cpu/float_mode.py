"""Switches the calling thread's flush-to-zero modes."""

import platform
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from samebits.runtime.cpu.jit import kernel
from samebits.runtime.cpu.simd import call

_ARM = platform.machine().lower() in ("aarch64", "arm64")
_FLUSH_BITS = 1 << 24 if _ARM else 1 << 15 | 1 << 6  # FPCR.FZ, or MXCSR.FTZ and MXCSR.DAZ


@intrinsic
def _read_mode(typing_context: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        if _ARM:
            return call(builder, "llvm.aarch64.get.fpcr", ir.IntType(64))
        slot = cgutils.alloca_once(builder, ir.IntType(32))
        call(builder, "llvm.x86.sse.stmxcsr", ir.VoidType(), slot)
        return builder.zext(builder.load(slot), ir.IntType(64))

    return types.int64(), generate


@intrinsic
def _write_mode(typing_context: Any, mode: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        if _ARM:
            call(builder, "llvm.aarch64.set.fpcr", ir.VoidType(), arguments[0])
        else:
            slot = cgutils.alloca_once_value(builder, builder.trunc(arguments[0], ir.IntType(32)))
            call(builder, "llvm.x86.sse.ldmxcsr", ir.VoidType(), slot)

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
