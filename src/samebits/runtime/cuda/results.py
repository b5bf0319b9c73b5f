"""Allocates results and scratch memory cheaply. For `replay`, only launches touch them."""

import functools
from collections.abc import Callable
from typing import Any

import torch

from samebits.core.planning import dense_strides
from samebits.runtime.cuda import driver
from samebits.runtime.replay import WATCHER

# Inductor's: it takes a shape, strides and a type, and allocates on the current device.
empty_here: Any = getattr(torch._C._dynamo.guards, "_empty_strided_cuda", None)

Allocator = Callable[[torch.Tensor], torch.Tensor]
"""Takes a tensor on the same device."""


def allocator(shape: tuple[int, ...], dtype: torch.dtype, channels_last: bool = False) -> Allocator:
    return functools.partial(_new, tuple(shape), dense_strides(shape, channels_last), dtype)


def scratch(like: torch.Tensor, size: int, dtype: torch.dtype = torch.int64) -> torch.Tensor:
    return _new((size,), (1,), dtype, like)


def _new(
    shape: tuple[int, ...], strides: tuple[int, ...], dtype: torch.dtype, like: torch.Tensor
) -> torch.Tensor:
    device = like.get_device()
    if device >= 0 and device == driver.current_device():
        tensor = empty_here(shape, strides, dtype)
        if WATCHER.recording is not None:
            WATCHER.recording.allocated(tensor, functools.partial(empty_here, shape, strides, dtype))
        return tensor
    # `as_subclass` would make a view, on which autograd forbids a step in place.
    return torch.Tensor._make_subclass(type(like), like.new_empty_strided(shape, strides, dtype=dtype))


def arithmetic_type(dtype: torch.dtype) -> torch.dtype:
    return torch.float64 if dtype == torch.float64 else torch.float32
