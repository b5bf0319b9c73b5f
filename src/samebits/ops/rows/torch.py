"""Softmax and the norms in `torch.ops.samebits`."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from samebits.ops.layers.torch import listed, shaped_as_input
from samebits.runtime.bindings import Binding


def _fake_softmax(input: Tensor, dim: int, dtype: torch.dtype | None = None) -> Tensor:
    return input.new_empty(input.shape, dtype=dtype)


def _traced_softmax(call: Callable[..., Tensor], dtype: Any, **arguments: Any) -> Tensor:
    if dtype is not None and not isinstance(dtype, torch.dtype):
        dtype = getattr(torch, dtype if isinstance(dtype, str) else np.dtype(dtype).name)
    return call(dtype=dtype, **arguments)


def _traced_layer_norm(call: Callable[..., Tensor], normalized_shape: Any, **arguments: Any) -> Tensor:
    return call(normalized_shape=listed(normalized_shape), **arguments)


BINDINGS = {
    "softmax": Binding(_fake_softmax, _traced_softmax, as_given=("dtype",)),
    "layer_norm": Binding(shaped_as_input, _traced_layer_norm),
    "group_norm": Binding(shaped_as_input),
    "batch_norm": Binding(shaped_as_input),
}
