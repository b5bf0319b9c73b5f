"""Minima and maxima, in which -0 is below +0.

PyTorch's own are right but for the sign of a zero. The greatest of some floats is negative only if all are,
so it has the sign of the greatest of their bits, read as integers. Likewise the least.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from samebits.torch.mode.rules.operands import Number, Value, as_tensors, in_floats, result_type
from samebits.torch.mode.rules.table import rule

_INTEGER_BY_SIZE = {2: torch.int16, 4: torch.int32, 8: torch.int64}
_LEAST_FLOAT32 = 2.0**-149


def _with_its_sign(extreme: Callable[..., Tensor], *operands: Tensor) -> Tensor:
    found = extreme(*operands)
    if not found.is_floating_point():
        return found
    bits = [each.resolve_neg().view(_INTEGER_BY_SIZE[each.itemsize]) for each in operands]
    return found.copysign_(extreme(*bits))


def _of_two(extreme: Callable[..., Tensor], x: Tensor, other: Tensor) -> Tensor:
    if x.dtype is not other.dtype or x.is_cuda != other.is_cuda:
        x, other = as_tensors(result_type(x, other), (x, other))
    return _with_its_sign(extreme, x, other)


@rule("maximum max.other max.out")
def maximum(x: Tensor, other: Tensor) -> Tensor:
    return _of_two(torch.maximum, x, other)


@rule("minimum min.other min.out")
def minimum(x: Tensor, other: Tensor) -> Tensor:
    return _of_two(torch.minimum, x, other)


@rule("fmax")
def maximum_of_numbers(x: Tensor, other: Tensor) -> Tensor:
    return maximum(torch.where(x.isnan(), other, x), torch.where(other.isnan(), x, other))


@rule("fmin")
def minimum_of_numbers(x: Tensor, other: Tensor) -> Tensor:
    return minimum(torch.where(x.isnan(), other, x), torch.where(other.isnan(), x, other))


@rule("amax max.default max.unary_out")
def greatest(x: Tensor, dim: Sequence[int] = (), keepdim: bool = False) -> Tensor:
    return _with_its_sign(lambda each: each.amax(dim, keepdim), x)


@rule("amin min.default min.unary_out")
def least(x: Tensor, dim: Sequence[int] = (), keepdim: bool = False) -> Tensor:
    return _with_its_sign(lambda each: each.amin(dim, keepdim), x)


@rule("aminmax")
def least_and_greatest(x: Tensor, *, dim: int | None = None, keepdim: bool = False) -> tuple[Tensor, Tensor]:
    dims = () if dim is None else (dim,)
    return least(x, dims, keepdim), greatest(x, dims, keepdim)


@rule("clamp clip")
def clamp(x: Tensor, low: Any = None, high: Any = None) -> Tensor:
    bounds = [each for each in (low, high) if each is not None]
    dtype = (
        x.dtype
        if x.dtype is torch.float32 and not any(map(torch.is_tensor, bounds))
        else result_type(x, *bounds)
    )
    if not dtype.is_floating_point or not bounds:
        return torch.clamp(x, low, high)
    if any(map(torch.is_tensor, bounds)):
        x, *_ = as_tensors(dtype, (x, *bounds))
    return _clamp_floats(x.to(dtype), low, high).to(dtype)


@in_floats(1)
def _clamp_floats(x: Tensor, low: Any, high: Any) -> Tensor:
    if is_no_zero(low) and is_no_zero(high):
        return torch.clamp(x, low, high)
    if str(low if isinstance(low, Number) else None) in ("0", "0.0"):
        x = torch.threshold(x, 0, 0)
    elif low is not None:
        x = maximum(*as_tensors(x.dtype, (x, low)))
    if high is None:
        return x
    return x.clamp_max(high) if is_no_zero(high) else minimum(*as_tensors(x.dtype, (x, high)))


def is_no_zero(bound: Value | None) -> bool:
    """Whether it is absent, or a number at which only equal bits can tie."""
    return bound is None or (isinstance(bound, Number) and _LEAST_FLOAT32 <= abs(bound) < 2.0**127)


@rule("clamp_min")
def clamp_below(x: Tensor, low: Value) -> Tensor:
    return clamp(x, low)


@rule("clamp_max")
def clamp_above(x: Tensor, high: Value) -> Tensor:
    return clamp(x, None, high)
