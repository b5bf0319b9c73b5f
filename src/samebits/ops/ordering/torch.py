"""`topk` and `sort` in `torch.ops.samebits`."""

from typing import Any

import torch
from torch import Tensor

from samebits.runtime.bindings import Binding


def _fake_sort(input: Tensor, *_: Any) -> tuple[Tensor, Tensor]:
    return input.new_empty(input.shape), input.new_empty(input.shape, dtype=torch.int64)


BINDINGS = {
    "topk": Binding(lambda input, k, dim, _: _fake_sort(input.topk(k, dim).values)),
    "sort": Binding(_fake_sort),
}
