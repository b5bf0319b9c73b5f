"""What every operator does first: it sees who is calling, and with whose arrays."""

import functools
import sys
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

from samebits.ops.operands import ForeignArrayError
from samebits.subnormals import SUBNORMAL, keeps_subnormals

P = ParamSpec("P")
R = TypeVar("R")

EAGER: dict[str, Callable[..., Any]] = {}
"""Each operator as it runs on real NumPy arrays and tensors."""


def _has_torch() -> bool:
    return sys.modules.get("torch") is not None


# What `torch.compiler.assume_constant_result` does. Dynamo would otherwise walk all of `sys.modules`, and
# fail if anything were imported meanwhile.
_has_torch._dynamo_marked_constant = True  # type: ignore[attr-defined]


def operator(function: Callable[P, R]) -> Callable[P, R]:
    """A plain call costs one frame and a few tests. All else takes a detour."""
    name = function.__name__
    shielded = EAGER[name] = keeps_subnormals(function)

    def entry(*args: P.args, **kwargs: P.kwargs) -> R:
        if _has_torch():
            import torch

            if (
                torch.compiler.is_compiling()
                or torch._C._is_tracing()
                or torch._C._len_torch_dispatch_stack()
                or torch._C._dynamo.eval_frame.get_eval_frame_callback()  # it would trace the frames inside
            ):
                from samebits.torch.tracing import call_traced

                return call_traced(name, args, kwargs)
        try:
            return function(*args, **kwargs) if SUBNORMAL + SUBNORMAL > 0 else shielded(*args, **kwargs)
        except ForeignArrayError:
            pass
        from samebits.ops.dlpack import call_through_dlpack

        return call_through_dlpack(name, args, kwargs)

    # torch.compile counts recompilations for each code object, and gives up after a few.
    entry.__code__ = entry.__code__.replace(co_name=name, co_qualname=name)
    return functools.wraps(function)(entry)
