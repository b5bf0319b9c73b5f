"""How CPU code is compiled, and what its kernels may be given."""

from collections.abc import Callable
from typing import Any, Literal, TypeVar, cast

import numba
import numpy as np
import numpy.ma  # or Numba imports it at a first call, when no fork would wait for that
from llvmlite.binding import ffi
from numba.core.compiler_lock import global_compiler_lock
from numpy.typing import DTypeLike

from samebits.core.errors import UnsupportedSetupError
from samebits.runtime import forking
from samebits.runtime.cpu import cache

if numba.config.DISABLE_JIT:
    raise UnsupportedSetupError("samebits' CPU kernels run only when compiled: unset NUMBA_DISABLE_JIT")

forking.LOCKS += [global_compiler_lock, ffi.lib._lock]

F = TypeVar("F", bound=Callable[..., Any])

# fastmath is spelled out because a function that leaves it unset inherits its caller's.
_OPTIONS = {"fastmath": False, "error_model": "numpy", "no_cfunc_wrapper": True}


def kernel(function: F) -> F:
    """An entry point: called from Python, runs without the GIL, and is cached on disk."""
    dispatcher = numba.njit(nogil=True, **_OPTIONS)(function)
    cache.attach(dispatcher)
    return cast(F, dispatcher)


def helper(function: F) -> F:
    """A function for kernels to call. Calling it from Python is not possible."""
    return cast(F, numba.njit(no_cpython_wrapper=True, **_OPTIONS)(function))


def inlined(function: F) -> F:
    """A helper for inner loops. It allocates nothing, so it does without reference counts."""
    return cast(F, numba.njit(no_cpython_wrapper=True, forceinline=True, _nrt=False, **_OPTIONS)(function))


def outlined(function: F) -> F:
    """Like `inlined`, for one that is too large to be copied into each caller."""
    compiled = numba.njit(no_cpython_wrapper=True, _nrt=False, **_OPTIONS)
    return cast(F, compiled(function))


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
    with np.errstate(all="ignore"):
        return array.astype(dtype, order)
