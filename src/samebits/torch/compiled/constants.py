"""What fused steps need besides activations. It is made once, and again when a weight changes."""

import weakref
from typing import Any

import torch
from torch import Tensor

from samebits.torch.compiled.steps import chaining
from samebits.torch.mode.rules.operands import Number, scalar

_PACKED: weakref.WeakValueDictionary[Any, Tensor] = weakref.WeakValueDictionary()


def packed(weight: Tensor) -> Tensor:
    """With the terms in the order of their sum, and the filters side by side."""
    order = [2, 3, 1, 0] if weight.ndim == 4 else [1, 0]
    new = (
        weight.permute(order)
        .clone(memory_format=torch.contiguous_format)
        .movedim([*range(len(order))], order)
    )
    # A module has a graph for one image and another for several. They share the copy.
    old = _PACKED.get(key := (weight.device, weight.data_ptr(), weight.shape))
    if old is not None and torch.equal(old.view(torch.int32), new.view(torch.int32)):
        return old
    _PACKED[key] = new
    return new


def number(value: Number, device: torch.device) -> Tensor:
    return scalar(value, torch.float32, device)


def norm_factors(
    mean: Tensor, variance: Tensor, weight: Tensor | None, bias: Tensor | None, eps: float, rank: int
) -> tuple[Tensor, Tensor]:
    """The scale and shift of `batch_norm`, by its own steps, to broadcast over an input of that rank."""
    one, zero, minus_one, added = (number(each, mean.device) for each in (1, 0, -1, eps))
    scaling = chaining(("add", "sqrt", "divide_into", "multiply"))
    scale = scaling(variance, added, one, one if weight is None else weight)
    shift = chaining(("multiply", "scale_and_shift"))(mean, minus_one, scale, zero if bias is None else bias)
    return scale.view(-1, *[1] * (rank - 2)), shift.view(-1, *[1] * (rank - 2))


def ending_table(filters: int, device: torch.device, *rows: Tensor | None) -> Tensor:
    """Each row has one value, or one for each filter."""
    filled = [
        number(idle, device) if row is None else row.reshape(-1)
        for idle, row in zip((1, -0.0, -0.0), rows, strict=True)
    ]
    return torch.stack([each.expand(filters) for each in filled])
