"""The pools in `torch.ops.samebits`."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from samebits.ops.layers.torch import shaped_as
from samebits.runtime.bindings import Binding


def _fake_adaptive(input: Tensor, output_size: Any) -> Tensor:
    return input.new_empty(*input.shape[:2], output_size[0], output_size[-1])


def _fake_greatest(input: Tensor, output_size: Any) -> tuple[Tensor, Tensor]:
    values = _fake_adaptive(input, output_size)
    return values, values.new_empty(values.shape, dtype=torch.int64)


BINDINGS = {
    "avg_pool2d": Binding(shaped_as(functional.avg_pool2d)),
    "adaptive_avg_pool2d": Binding(_fake_adaptive),
    "adaptive_max_pool2d": Binding(_fake_greatest),
}
