"""Sums, products and moments along axes. A sum of integers is exact in any order."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from samebits.ops.sums import api as layers
from samebits.torch.mode.rules.arithmetic import divide
from samebits.torch.mode.rules.casts import cast
from samebits.torch.mode.rules.functions import applied
from samebits.torch.mode.rules.operands import Dims, Number, axes_of, in_floats, only_floats, rounded, widened
from samebits.torch.mode.rules.table import rule

Type = torch.dtype | None


@rule("sum")
def total(x: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: Type = None) -> Tensor:
    x = cast(x, dtype)
    return layers.sum_over(x, dim, keepdim) if x.is_floating_point() else x.sum(dim, keepdim, dtype=dtype)


@rule("mean")
def mean(x: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: Type = None) -> Tensor:
    return layers.mean_over(cast(x, dtype), dim, keepdim)


@rule("nansum")
def total_of_numbers(x: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: Type = None) -> Tensor:
    return total(x.masked_fill(x.isnan(), 0), dim, keepdim, dtype=dtype)


@rule("nanmean")
def mean_of_numbers(x: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: Type = None) -> Tensor:
    x = only_floats(cast(x, dtype))
    return (total_of_numbers(widened(x), dim, keepdim) / (x == x).sum(dim, keepdim)).to(x.dtype)


@rule("trace")
def trace(x: Tensor) -> Tensor:
    return total(x.diagonal())


@rule("cumsum")
def cumsum(x: Tensor, dim: int, *, dtype: Type = None) -> Tensor:
    x = cast(x, dtype)
    return layers.cumsum(x, dim) if x.is_floating_point() else x.cumsum(dim, dtype=dtype)


@rule("prod")
def product(x: Tensor, dim: int | None = None, keepdim: bool = False, *, dtype: Type = None) -> Tensor:
    """In float64, the upper half times the lower half, until one is left. Halves are a power of two long."""
    x = cast(x, dtype)
    if dim is None:
        x, dim = x.flatten(), 0
    if not x.is_floating_point() or not axes_of(x, dim) or x.size(dim) < 2:
        return x.prod(dim, keepdim, dtype=dtype)
    factors = x.to(torch.float64, copy=True)
    while (length := factors.size(dim)) > 1:
        half = 1 << (length - 1).bit_length() - 1
        factors, upper = factors.split([half, length - half], dim)
        factors.narrow(dim, 0, length - half).mul_(upper)
    return rounded(factors if keepdim else factors.squeeze(dim), x.dtype).contiguous()


@rule("cumprod")
def cumprod(x: Tensor, dim: int, *, dtype: Type = None) -> Tensor:
    """In float64, each value times the one 1 before it, then 2 before it, then 4, and so on."""
    x = cast(x, dtype)
    if not x.is_floating_point() or not axes_of(x, dim):
        return x.cumprod(dim, dtype=dtype)
    running, length = x.to(torch.float64, copy=True), x.size(dim)
    for step in range(max(length - 1, 0).bit_length()):
        rest = length - (1 << step)
        running.narrow(dim, 1 << step, rest).mul_(running.narrow(dim, 0, rest).clone())
    return rounded(running, x.dtype)


@rule("logsumexp special_logsumexp")
@in_floats(1)
def logsumexp(x: Tensor, dim: Dims, keepdim: bool = False) -> Tensor:
    if not x.numel():
        return applied("log", total(x, dim, keepdim))
    peak = x.amax(axes_of(x, dim), True)
    peak = peak.masked_fill(peak.isinf() | (peak == 0), 0)
    sums = total(applied("exp", x - peak), dim, keepdim)
    return applied("log", sums) + peak.reshape(sums.shape)


def moments(x: Tensor, dim: Dims, correction: Number, keepdim: bool) -> tuple[Tensor, Tensor]:
    """The variance and the mean, in the type of the arithmetic."""
    x = widened(only_floats(x))
    centre = mean(x, dim, True)
    deviations, count = x - centre, math.prod(x.shape[axis] for axis in axes_of(x, dim))
    variance = divide(total(deviations * deviations, dim, keepdim), max(count - correction, 0))
    return variance, centre.reshape(variance.shape)


def _spread(takes_root: bool, with_mean: bool) -> Callable[..., Any]:
    def spread(x: Tensor, *args: Any, correction: Number | None = None, keepdim: bool = False) -> Any:
        """Older overloads take `unbiased`, alone or between `dim` and `keepdim`."""
        given: list[Any] = [None, *args] if args and isinstance(args[0], bool) else [*args]
        dim, unbiased, keepdim = given + [None, True, keepdim][len(given) :]
        variance, centre = moments(x, dim, unbiased if correction is None else correction, keepdim)
        found = (applied("sqrt", variance) if takes_root else variance).to(x.dtype)
        return (found, centre.to(x.dtype)) if with_mean else found

    return spread


rule("var")(_spread(takes_root=False, with_mean=False))
rule("std")(_spread(takes_root=True, with_mean=False))
rule("var_mean")(_spread(takes_root=False, with_mean=True))
rule("std_mean")(_spread(takes_root=True, with_mean=True))
