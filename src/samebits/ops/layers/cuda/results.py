"""Allocates a layer's result, at the least cost to the host. Only a `Launch` may write it: see `replay`."""

import functools
from collections.abc import Callable
from typing import Any

import torch

from samebits.ops.layers.params import Shape, dense_strides
from samebits.runtime.cuda import driver
from samebits.runtime.replay import WATCHER

_empty_here: Any = getattr(
    torch._C._dynamo.guards, "_empty_strided_cuda", None
)  # Inductor's; on the current device

Allocator = Callable[[torch.Tensor], torch.Tensor]
"""Takes a tensor on the same device."""


def allocator(shape: Shape, dtype: torch.dtype, channels_last: bool = False) -> Allocator:
    return functools.partial(_new, tuple(shape), dense_strides(shape, channels_last), dtype)


def _new(shape: Shape, strides: Shape, dtype: torch.dtype, like: torch.Tensor) -> torch.Tensor:
    device = like.get_device()
    if device >= 0 and device == driver.current_device():
        tensor = _empty_here(shape, strides, dtype)
        if WATCHER.recording is not None:
            WATCHER.recording.allocated(tensor, functools.partial(_empty_here, shape, strides, dtype))
        return tensor
    # `as_subclass` would make a view, on which autograd forbids a step in place.
    return torch.Tensor._make_subclass(type(like), like.new_empty_strided(shape, strides, dtype=dtype))


def arithmetic_type(dtype: torch.dtype) -> torch.dtype:
    return torch.float64 if dtype == torch.float64 else torch.float32
