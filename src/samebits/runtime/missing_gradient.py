"""Keeps autograd from taking the gradient of a layer, which we lack, for 0."""

from collections.abc import Callable, Iterable
from typing import Any, NoReturn

import torch


def refuse(layer: str) -> NoReturn:
    if layer.endswith("_backward"):
        raise NotImplementedError(
            f"samebits' {layer.removesuffix('_backward')} has no second derivative, and one was asked of it"
        )
    raise NotImplementedError(
        f"samebits' {layer} is forward only, and a gradient was asked of it. Train with PyTorch's own, "
        "or detach the result if it is meant to be a constant"
    )


class _MissingGradient(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, layer: str, compute: Callable[[], Any], *_: torch.Tensor) -> Any:
        context.layer, result = layer, compute()
        # Autograd would forbid an in-place step, such as a ReLU, on a result that is a view.
        return tuple(each.detach() for each in result) if isinstance(result, tuple) else result.detach()

    @staticmethod
    def backward(context: Any, *_: Any) -> NoReturn:
        refuse(context.layer)


def call(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return tied(function.__name__, lambda: function(*args, **kwargs), (*args, *kwargs.values()))


def tied(layer: str, compute: Callable[[], Any], arguments: Iterable[Any]) -> Any:
    """The result of `compute`, which raises when a gradient by any of `arguments` is asked of it."""
    return _MissingGradient.apply(
        layer, compute, *(each for each in arguments if isinstance(each, torch.Tensor))
    )
