"""What threads in compiled code need to work together. Each word has 64 bits, and is named by its address."""

import platform
import sys
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from samebits.runtime.cpu.simd import call

_WORD, _INT = ir.IntType(64), ir.IntType(32)
_IS_X86 = platform.machine().lower() in ("x86_64", "amd64")
_YIELD = "SwitchToThread" if sys.platform == "win32" else "sched_yield"


def _word(builder: Any, address: Any) -> Any:
    return builder.inttoptr(address, _WORD.as_pointer())


@intrinsic
def load(context: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load_atomic(_word(builder, arguments[0]), "seq_cst", 8)

    return types.int64(types.intp), generate


def _updating(operation: str) -> Any:
    def define(context: Any, address: Any, value: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return builder.atomic_rmw(operation, _word(builder, arguments[0]), arguments[1], "seq_cst")

        return types.int64(types.intp, types.int64), generate

    return intrinsic(define)


# Each returns the word's former value.
add = _updating("add")
exchange = _updating("xchg")


@intrinsic
def pause(context: Any) -> Any:
    """Some tens of nanoseconds, in which a core's other thread runs at full speed."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        if _IS_X86:
            call(builder, "llvm.x86.sse2.pause", ir.VoidType())
        else:
            builder.fence("seq_cst")

    return types.void(), generate


@intrinsic
def give_way(context: Any) -> Any:
    """Let any other thread that wants this core have it."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        call(builder, _YIELD, _INT)

    return types.void(), generate


@intrinsic
def acquire(context: Any, lock: Any) -> Any:
    """One of Python's plain locks, which need no GIL and which any thread may release."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        call(builder, "PyThread_acquire_lock", _INT, _word(builder, arguments[0]), _INT(1))

    return types.void(types.intp), generate


@intrinsic
def release(context: Any, lock: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        call(builder, "PyThread_release_lock", ir.VoidType(), _word(builder, arguments[0]))

    return types.void(types.intp), generate
