"""Brings a rule's operands to the type and the device of its arithmetic."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from samebits.core.arrays import type_name
from samebits.torch.mode.refusals import RefusalError

Number = bool | int | float
Value = Tensor | Number
Dims = list[int] | tuple[int, ...] | int | None

NARROW = frozenset({torch.float16, torch.bfloat16})
_LEAST_INFINITE_FLOAT32 = 2.0**128 - 2.0**103


def result_type(*values: Value) -> torch.dtype:
    """By PyTorch's promotion, for any number of operands."""
    lead = max(
        values, key=lambda each: (each.ndim > 0, each.is_floating_point()) if isinstance(each, Tensor) else ()
    )
    return functools.reduce(torch.promote_types, [torch.result_type(lead, each) for each in values])


def float_type(*values: Value) -> torch.dtype:
    dtype = result_type(*values)
    return dtype if dtype.is_floating_point else torch.get_default_dtype()


def widened(x: Tensor) -> Tensor:
    return x.float() if x.dtype in NARROW else x


def rounded(x: Tensor, dtype: torch.dtype) -> Tensor:
    """To a float type. Some processors would go from float64 to 16 bits in one step, and others take two."""
    return (x.float() if dtype in NARROW else x).to(dtype)


def scalar(value: Number, dtype: torch.dtype, device: torch.device) -> Tensor:
    overflows = dtype is torch.float32 and abs(value) >= _LEAST_INFINITE_FLOAT32
    return torch.full((), value * math.inf if overflows else value, dtype=dtype, device=device)


def as_tensors(dtype: torch.dtype, values: Sequence[Value]) -> list[Tensor]:
    """On one device. A GPU divides by a number from the host by multiplying with its inverse."""
    devices = [each.device for each in values if isinstance(each, Tensor) and (each.ndim or not each.is_cpu)]
    device = devices[0] if devices else torch.device("cpu")
    return [
        each.to(each.device if each.ndim else device, dtype)
        if isinstance(each, Tensor)
        else scalar(each, dtype, device)
        for each in values
    ]


def in_floats(count: int) -> Callable[[Callable[..., Tensor]], Callable[..., Tensor]]:
    """The first `count` arguments come as tensors of float32 or float64, and the result is rounded once."""

    def decorate(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
        @functools.wraps(function)
        def computed(*args: Any, **kwargs: Any) -> Tensor:
            first = args[0]
            if count == 1 and first.dtype is torch.float32:
                return function(*args, **kwargs)
            dtype = float_type(*args[:count])
            operands = as_tensors(torch.float32 if dtype in NARROW else dtype, args[:count])
            return function(*operands, *args[count:], **kwargs).to(dtype)

        return computed

    return decorate


def only_floats(x: Tensor) -> Tensor:
    if not x.is_floating_point():
        raise RefusalError(
            f"its input holds {type_name(x.dtype)}, and only floats are covered. Call .float() on it"
        )
    return x


def axes_of(x: Tensor, dim: Dims) -> list[int]:
    """In order. None or an empty list means all, and a tensor without dimensions has none."""
    named = [dim] if isinstance(dim, int) else dim or range(x.ndim)
    for axis in named:
        if not -max(x.ndim, 1) <= axis < max(x.ndim, 1):
            raise IndexError(f"dim {axis} is out of range for a tensor of shape {tuple(x.shape)}")
    return sorted(axis % x.ndim for axis in named) if x.ndim else []


def per_axis(values: Sequence[int] | int, count: int) -> list[int]:
    """ATen lets one value stand for all."""
    listed = [values] if isinstance(values, int) else list(values)
    return listed * count if len(listed) == 1 else listed
