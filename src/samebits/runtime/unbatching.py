"""Runs a backward pass on a batch of gradients, as `jacobian(vectorize=True)` makes, one at a time.

Only PyTorch's dispatcher can take such a batch apart. It does so for any op without a rule of its own.
"""

from collections.abc import Callable

import torch
from torch import Tensor

_waiting: dict[int, Callable[..., Tensor]] = {}
_LIBRARY = torch.library.Library("samebits_internal", "DEF")
_LIBRARY.define("for_each(Tensor batch, int function) -> Tensor")
_LIBRARY.impl("for_each", lambda one, function: _waiting[function](one), "CompositeImplicitAutograd")


def is_batched(tensor: Tensor) -> bool:
    functorch = torch._C._functorch
    return functorch.is_legacy_batchedtensor(tensor) or functorch.is_batchedtensor(tensor)


def for_each(function: Callable[[Tensor], Tensor], batch: Tensor) -> Tensor:
    _waiting[id(function)] = function
    try:
        return torch.ops.samebits_internal.for_each(batch, id(function))
    finally:
        del _waiting[id(function)]
