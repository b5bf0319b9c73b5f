"""What every operator does first: it sees who is calling, and with whose arrays."""

import functools
import sys
from collections.abc import Callable
from typing import Any, TypeVar, cast

from samebits.core.dlpack import call_through_dlpack
from samebits.core.operands import ForeignArrayError
from samebits.runtime.cpu.subnormals import SUBNORMAL, keeps_subnormals

F = TypeVar("F", bound=Callable[..., Any])

EAGER: dict[str, Callable[..., Any]] = {}
"""Each operator and helper as it runs on real NumPy arrays and tensors."""

PUBLIC: dict[str, Callable[..., Any]] = {}
"""Each operator as users call it."""

call_traced: Any = None
"""Hands a traced call to `torch.ops`. Those are built on the operators, so `samebits` sets this."""


def _has_torch() -> bool:
    return sys.modules.get("torch") is not None


# What `torch.compiler.assume_constant_result` does. Dynamo would otherwise walk all of `sys.modules`, and
# fail if anything were imported meanwhile.
_has_torch._dynamo_marked_constant = True  # type: ignore[attr-defined]


def helper_operator(function: F) -> F:
    """One that only gradients and `torch.ops` call."""
    shielded = EAGER[function.__name__] = keeps_subnormals(function)
    return cast(F, shielded)


def operator(function: F) -> F:
    """A plain call costs one frame and a few tests. All else takes a detour."""
    name = function.__name__
    shielded = EAGER[name] = keeps_subnormals(function)

    def entry(*args: Any, **kwargs: Any) -> Any:
        if _has_torch():
            import torch

            if (
                torch.compiler.is_compiling()
                or torch._C._is_tracing()
                or torch._C._len_torch_dispatch_stack()
                or torch._C._dynamo.eval_frame.get_eval_frame_callback()  # it would trace the frames inside
            ):
                return call_traced(name, args, kwargs)
        try:
            return function(*args, **kwargs) if SUBNORMAL + SUBNORMAL > 0 else shielded(*args, **kwargs)
        except ForeignArrayError:
            pass
        return call_through_dlpack(shielded, args, kwargs)

    # torch.compile counts recompilations for each code object, and gives up after a few.
    entry.__code__ = entry.__code__.replace(co_name=name, co_qualname=name)
    PUBLIC[name] = public = functools.wraps(function)(entry)
    public.__module__ = function.__module__.removesuffix(".api")  # pickles name the family, and not its file
    return cast(F, public)
