"""What the layers' rows are made with. Whoever measures seeds PyTorch first."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch

from benchmarks.case import AccuracyCase, LayerCase

Shape = tuple[int, ...]
Calls = tuple[Callable[..., Any], Callable[..., Any]]  # ours, and PyTorch's

GOALS = {"cuda": (0.7, 1.2)}
LAYOUTS = {"contiguous": torch.contiguous_format, "channels-last": torch.channels_last}


def normal(device: str, *shape: int) -> torch.Tensor:
    return torch.randn(shape, device=device)


def _badly_scaled(*shape: int) -> torch.Tensor:
    """Mostly of one sign, and over twenty binades."""
    return (torch.randn(shape) + 3) * 2 ** (20 * torch.rand(shape) - 10)


SCALINGS = {"ordinary": functools.partial(normal, "cpu"), "badly scaled": _badly_scaled}


def with_options(calls: Calls, *options: Any, **named: Any) -> Calls:
    """Both, with `options` after the first input."""
    ours, peer = calls
    return lambda x, *rest: ours(x, *options, *rest, **named), lambda x, *rest: peer(
        x, *options, *rest, **named
    )


def timed(operator: str, detail: str, calls: Calls, *shapes: Shape, channels_last: bool = False) -> LayerCase:
    """Inputs after the first are from 0 to 1."""

    def inputs(device: str) -> tuple[torch.Tensor, ...]:
        first = normal(device, *shapes[0])
        others = (torch.rand(shape, device=device) for shape in shapes[1:])
        return first.contiguous(memory_format=torch.channels_last) if channels_last else first, *others

    words = [" x ".join(f"{size:,}" for size in shapes[0]), detail, "channels-last" * channels_last]
    return LayerCase(operator, ", ".join(filter(None, words)), inputs, *calls, GOALS)


def accuracy(
    operator: str,
    name: str,
    calls: Calls,
    *shapes: Shape,
    others: Callable[..., torch.Tensor] = torch.randn,
    scalings: dict[str, Any] = SCALINGS,
) -> Iterator[AccuracyCase]:
    """A row for each scaling of the first input."""
    for scaling, draw in scalings.items():
        inputs = functools.partial(lambda draw: (draw(*shapes[0]), *map(others, shapes[1:])), draw)
        yield AccuracyCase(operator, f"{name}, {scaling}", inputs, *calls)
