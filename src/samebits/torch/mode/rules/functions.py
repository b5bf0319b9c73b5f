"""Powers, logarithms and the circular functions."""

import torch
from torch import Tensor

from samebits.ops.functions.api import elementwise, pairwise
from samebits.torch.mode.rules.operands import Value, in_floats, result_type
from samebits.torch.mode.rules.table import rule

_NAMES = """
    sqrt rsqrt expm1,special_expm1 tanh erf,special_erf silu mish exp sigmoid,special_expit exp2,special_exp2
    log log2 log10 log1p,special_log1p sinh cosh asinh,arcsinh acosh,arccosh atanh,arctanh sin cos tan
    asin,arcsin acos,arccos atan,arctan
"""


def applied(function: str, x: Tensor) -> Tensor:
    """In the layout that PyTorch would give, on which a later `view` may rely."""
    if not x.is_floating_point():
        x = x.to(torch.get_default_dtype())
    if x.is_contiguous() or x.is_contiguous(memory_format=torch.channels_last):
        return elementwise(x, function)
    strides = torch.empty_like(x).stride()
    order = sorted(range(x.ndim), key=lambda axis: -strides[axis])
    return elementwise(x.permute(order).contiguous(), function).movedim(list(range(x.ndim)), order)


def _define(function: str, *aliases: str) -> None:
    rule(" ".join((function, *aliases)))(lambda x: applied(function, x))


for _names in _NAMES.split():
    _define(*_names.split(","))


@in_floats(2)
def _float_power(x: Tensor, exponent: Tensor) -> Tensor:
    return pairwise(x, exponent, "pow")


@rule("pow")
def power(x: Value, exponent: Value) -> Tensor:
    dtype = result_type(x, exponent)
    if not dtype.is_floating_point:
        return torch.pow(x, exponent)  # type: ignore[arg-type]
    if isinstance(x, Tensor) and not isinstance(exponent, Tensor) and x.dtype is dtype:
        if exponent == 2:
            return x * x
        if exponent in (0.5, -0.5):
            return applied("sqrt" if exponent > 0 else "rsqrt", x)
    return _float_power(x, exponent)


@rule("atan2 arctan2")
@in_floats(2)
def atan2(y: Tensor, x: Tensor) -> Tensor:
    return pairwise(y, x, "atan2")


@rule("hypot")
@in_floats(2)
def hypot(x: Tensor, y: Tensor) -> Tensor:
    """In float64, and scaled so that no square overflows."""
    sides = x.double().abs(), y.double().abs()
    long, short = torch.maximum(*sides), torch.minimum(*sides)
    ratio = torch.where(short == 0, short, short / long)
    length = long * applied("sqrt", 1 + ratio * ratio)
    return length.masked_fill(x.isinf() | y.isinf(), torch.inf).to(x.dtype)


@rule("logit special_logit")
@in_floats(1)
def logit(x: Tensor, eps: float | None = None) -> Tensor:
    if eps is not None and eps >= 0:
        x = torch.where(x < eps, eps, torch.where(x > 1 - eps, 1 - eps, x))
    return applied("log", x / (1 - x))


@rule("xlogy special_xlogy")
@in_floats(2)
def xlogy(x: Tensor, y: Tensor) -> Tensor:
    return (x * applied("log", y)).masked_fill((x == 0) & ~y.isnan(), 0)


@rule("logaddexp")
@in_floats(2)
def logaddexp(x: Tensor, y: Tensor) -> Tensor:
    total = torch.where(x > y, x, y) + applied("softplus", -(x - y).abs())
    return torch.where(x.isinf() & (x == y), x, total)
