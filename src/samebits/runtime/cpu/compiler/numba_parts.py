"""Numba's contexts, with only the part of its library that kernels use. The whole takes a second to load."""

import functools
from collections.abc import Callable
from typing import Any

from numba.core import callconv, imputils
from numba.core.registry import cpu_target
from numba.core.runtime import rtsys
from numba.core.typing import mathdecl
from numba.cpython import builtins, mathimpl, numbers, tupleobj  # noqa: F401
from numba.np import arrayobj  # noqa: F401

from samebits.runtime.cpu import simd  # noqa: F401  # It adds the operators of lanes.

TYPING, _TARGET = cpu_target.typing_context, cpu_target.target_context
rtsys.initialize(_TARGET)
TYPING._load_builtins()
TYPING.install_registry(mathdecl.registry)
_TARGET.install_registry(imputils.builtin_registry)
_TARGET.install_registry(mathimpl.registry)

COUNTING = _TARGET.subtarget(enable_nrt=True)
"""The one that counts references."""

CONTEXT = _TARGET.subtarget(
    enable_nrt=False, fastmath=False, error_model=callconv.create_error_model("numpy", _TARGET)
)


class _NoLibrary:
    def add_linking_library(self, library: Any) -> None:
        raise NotImplementedError(f"kernels cannot use {library.name}, which Numba writes in Python")


CONTEXT._codelib_stack = COUNTING._codelib_stack = [_NoLibrary()]


@functools.cache
def overload_of(function: Any, kinds: tuple[Any, ...]) -> tuple[Any, Callable[..., Any]]:
    """The signature that Numba gives an operator or a function of `math`, and what emits it."""
    kind = TYPING.resolve_value_type(function)
    signature = kind.get_call_type(TYPING, kinds, {})
    return signature, CONTEXT.get_function(kind, signature)
