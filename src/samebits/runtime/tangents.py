"""Keeps PyTorch's forward mode from taking a derivative that we lack for 0."""

import functools
import sys
from collections.abc import Callable, Sequence
from typing import Any

from samebits.core.arrays import is_tensor, unlisted


def have_tangents(values: Sequence[Any]) -> bool:
    mode = sys.modules.get("torch.autograd.forward_ad")
    if getattr(mode, "_current_level", -1) < 0:
        return False
    return any(is_tensor(each) and mode.unpack_dual(each).tangent is not None for each in unlisted(values))  # type: ignore[union-attr]


def refusing_tangents(function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def checked(*args: Any, **kwargs: Any) -> Any:
        if have_tangents([*args, *kwargs.values()]):
            raise NotImplementedError(
                f"samebits.{function.__name__} has no forward-mode derivative, and an input has a tangent. "
                "Detach that input, if the result is meant to be a constant"
            )
        return function(*args, **kwargs)

    return checked
