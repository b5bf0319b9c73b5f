"""The functions in `torch.ops.samebits`."""

import torch
from torch import Tensor

from samebits.ops.layers.torch import shaped_as_input
from samebits.runtime.bindings import Binding


def _fake_pairwise(input: Tensor, other: Tensor, _: str) -> Tensor:
    return input.new_empty(torch.broadcast_shapes(input.shape, other.shape))


BINDINGS = {"elementwise": Binding(shaped_as_input), "pairwise": Binding(_fake_pairwise)}
