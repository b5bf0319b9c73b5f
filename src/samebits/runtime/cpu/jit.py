"""How CPU code is compiled, and what its kernels may be given."""

import importlib
from collections.abc import Callable
from typing import Any, Literal, NamedTuple, TypeVar, cast

import numba
import numpy as np
import numpy.ma  # or Numba imports it at a first call, when no fork would wait for that
from llvmlite.binding import ffi
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import CPUDispatcher
from numpy.typing import DTypeLike

from samebits.core import narrowing
from samebits.core.errors import UnsupportedSetupError
from samebits.runtime import forking
from samebits.runtime.announcement import note_compiling
from samebits.runtime.cpu import cache, processor
from samebits.runtime.cpu.dependencies import Helper
from samebits.runtime.cpu.loading import Binary, loaded

if numba.config.DISABLE_JIT:
    raise UnsupportedSetupError("samebits' CPU kernels run only when compiled: unset NUMBA_DISABLE_JIT")

forking.LOCKS += [global_compiler_lock, ffi.lib._lock]

F = TypeVar("F", bound=Callable[..., Any])


class Kernel(CPUDispatcher):
    """Numba picks the code for a call's types. What it lacks comes from the cache, or from our compiler."""

    def compile(self, kinds: tuple[Any, ...]) -> Any:
        with global_compiler_lock:
            if kinds not in self.overloads:
                name = cache.name_of(self, kinds)
                binary = cache.load(name) or cache.saved(name, _compiled(self.py_func, kinds, name))
                self.add_overload(_Overload(binary.returns(*kinds), loaded(binary)))
            return self.overloads[kinds].entry_point


class _Overload(NamedTuple):
    signature: Any
    entry_point: Any
    objectmode: bool = False


def _compiled(function: Any, kinds: tuple[Any, ...], name: str) -> Binary:
    note_compiling()
    binaries = importlib.import_module("samebits.runtime.cpu.compiler.binaries")  # a fork waits for our lock
    return binaries.binary_of(function, kinds, name, processor.machine_for(cache.level()))


def kernel(function: F) -> F:
    """An entry point: called from Python, runs without the GIL, and is cached on disk."""
    return cast(F, Kernel(function, targetoptions={"nopython": True}))


def helper(function: F) -> F:
    """A function for kernels to call. Calling it from Python is not possible."""
    return cast(F, Helper(function, False))


def inlined(function: F) -> F:
    """A helper for inner loops."""
    return cast(F, Helper(function, True))


def plain(array: np.ndarray, dtype: DTypeLike) -> np.ndarray:
    """`array` as contiguous, aligned, writable `dtype`: any other kind would compile each kernel again."""
    if array.dtype == dtype and array.flags.carray:
        return array
    return _converted(array, dtype, "C")


def widened(array: np.ndarray, dtype: DTypeLike) -> np.ndarray:
    """`array` as `dtype`, with any strides, for kernels that read it through `memory.view`."""
    if array.dtype == dtype:
        return array
    return _converted(array, dtype, "K")


def _converted(array: np.ndarray, dtype: DTypeLike, order: Literal["C", "K"]) -> np.ndarray:
    """With no warning of a signalling NaN, or of a value that a narrower type rounds to 0 or infinity."""
    if array.size >= narrowing.MIN_VALUES_IN_LANES and array.dtype == np.float16 and np.dtype(dtype) == "f4":
        values = np.empty_like(array, dtype)
        if narrowing.convert_in_lanes(array, values):
            return np.asarray(values, order=order)
    with np.errstate(all="ignore"):
        return array.astype(dtype, order)
