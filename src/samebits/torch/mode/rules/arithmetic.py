"""Sums, products and quotients of two numbers. Each step rounds on its own, and none is fused."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from samebits.torch.mode.rules.operands import (
    NARROW,
    Number,
    Value,
    as_tensors,
    in_floats,
    result_type,
    scalar,
    widened,
)
from samebits.torch.mode.rules.table import rule


def _one_step(step: Callable[..., Tensor], x: Value, other: Value) -> Tensor:
    """Beside 16-bit floats, a CPU rounds another type of operand to 16 bits first, and a GPU does not."""
    result = step(x, other)
    if result.dtype in NARROW and getattr(x, "dtype", None) is not getattr(other, "dtype", None):
        return step(*as_tensors(torch.float32, (x, other))).to(result.dtype)
    return result


def _in_place(step: Callable[..., Tensor]) -> Callable[..., Any]:
    def at_once(x: Tensor, other: Value, alpha: Number = 1) -> Any:
        is_exact = alpha == 1 and (x.dtype not in NARROW or x.dtype is getattr(other, "dtype", None))
        return step(x, other) if is_exact else NotImplemented

    return at_once


def _scaled_step(step: Callable[..., Tensor], x: Value, other: Value, alpha: Number) -> Tensor:
    if not result_type(x, other).is_floating_point:
        return step(x, other, alpha=alpha)
    return in_floats(2)(lambda x, other: step(x, other * alpha))(x, other)


@rule("add", in_place=_in_place(Tensor.add_))
def add(x: Value, other: Value, alpha: Number = 1) -> Tensor:
    return _one_step(torch.add, x, other) if alpha == 1 else _scaled_step(torch.add, x, other, alpha)


@rule("sub subtract", in_place=_in_place(Tensor.sub_))
def subtract(x: Value, other: Value, alpha: Number = 1) -> Tensor:
    return _one_step(torch.sub, x, other) if alpha == 1 else _scaled_step(torch.sub, x, other, alpha)


@rule("rsub")
def subtract_from(x: Tensor, other: Value, alpha: Number = 1) -> Tensor:
    return subtract(other, x, alpha)


@rule("mul multiply", in_place=_in_place(Tensor.mul_))
def multiply(x: Value, other: Value) -> Tensor:
    return _one_step(torch.mul, x, other)


@rule("square")
def square(x: Tensor) -> Tensor:
    return x.long() if x.dtype is torch.bool else x * x


_quotient = in_floats(2)(torch.div)


@rule("div divide true_divide")
def divide(x: Value, other: Value, *, rounding_mode: str | None = None) -> Tensor:
    if rounding_mode is not None:
        return {"floor": floor_divide, "trunc": _truncated_quotient}[rounding_mode](x, other)
    if isinstance(x, Tensor) and x.dtype is torch.float32:
        if not isinstance(other, Tensor):
            return x / scalar(other, x.dtype, x.device)
        if other.dtype is x.dtype and other.is_cuda == x.is_cuda:
            return x / other
    return _quotient(x, other)


def _on_integers(step: Callable[..., Tensor], x: Value, other: Value, is_quotient: bool) -> Tensor:
    """A GPU gives some number for a divisor of 0, and a CPU may trap on the least integer over -1."""
    is_tensor = isinstance(other, Tensor)
    if (other == 0).any() if isinstance(other, Tensor) else other == 0:
        raise RuntimeError("ZeroDivisionError")
    dtype = result_type(x, other)
    if not dtype.is_signed or not (is_tensor or other == -1):
        return step(x, other)
    x, other = as_tensors(dtype, (x, other))
    is_minus_one = other == -1
    result = step(x, other.masked_fill(is_minus_one, 1))
    return torch.where(is_minus_one, -result, result) if is_quotient else result


def _truncated_quotient(x: Value, other: Value) -> Tensor:
    if result_type(x, other).is_floating_point:
        return in_floats(2)(lambda x, other: (x / other).trunc())(x, other)
    return _on_integers(lambda x, other: torch.div(x, other, rounding_mode="trunc"), x, other, True)


def _rest(x: Tensor, other: Tensor) -> Tensor:
    """Exact. A CPU's vector code gives NaN where the quotient would overflow, so none here is that large."""
    if x.dtype is torch.float32:
        return torch.fmod(x.double(), other.double()).float()
    for multiple in other * 2.0**900 * 2.0**900, other * 2.0**900:
        x = torch.where(multiple.isfinite(), torch.fmod(x, multiple), x)
    return torch.fmod(x, other)


def _is_past_zero(rest: Tensor, other: Tensor) -> Tensor:
    return (rest != 0) & ((rest < 0) != (other < 0))


@rule("fmod")
def fmod(x: Value, other: Value) -> Tensor:
    if result_type(x, other).is_floating_point:
        return in_floats(2)(_rest)(x, other)
    return _on_integers(torch.fmod, x, other, False)


@in_floats(2)
def _float_remainder(x: Tensor, other: Tensor) -> Tensor:
    rest = _rest(x, other)
    return torch.where(_is_past_zero(rest, other), rest + other, rest)


@rule("remainder")
def remainder(x: Value, other: Value) -> Tensor:
    if result_type(x, other).is_floating_point:
        return _float_remainder(x, other)
    return _on_integers(torch.remainder, x, other, False)


@in_floats(2)
def _floored_quotient(x: Tensor, other: Tensor) -> Tensor:
    """As Python's `//`."""
    rest, plain = _rest(x, other), x / other
    nearly_whole = (x - rest) / other - _is_past_zero(rest, other).to(x.dtype)
    whole = nearly_whole.floor()
    whole = torch.where(nearly_whole - whole > 0.5, whole + 1, whole)
    return torch.where(other == 0, plain, torch.where(whole == 0, whole.copysign(plain), whole))


@rule("floor_divide")
def floor_divide(x: Value, other: Value) -> Tensor:
    if result_type(x, other).is_floating_point:
        return _floored_quotient(x, other)
    return _on_integers(torch.floor_divide, x, other, True)


@rule("addcmul")
def addcmul(x: Tensor, first: Tensor, second: Tensor, *, value: Number = 1) -> Tensor:
    if not result_type(x, first, second).is_floating_point:
        return torch.addcmul(x, first, second, value=value)
    return in_floats(3)(lambda x, first, second: x + first * value * second)(x, first, second)


@rule("addcdiv")
@in_floats(3)
def addcdiv(x: Tensor, first: Tensor, second: Tensor, *, value: Number = 1) -> Tensor:
    return x + first * value / second


@rule("lerp")
@in_floats(3)
def lerp(start: Tensor, end: Tensor, weight: Tensor) -> Tensor:
    span = end - start
    return torch.where(weight.abs() < 0.5, start + weight * span, end - span * (1 - weight))


@rule("round")
def round_to(x: Tensor, *, decimals: int = 0) -> Tensor:
    if not decimals or not x.is_floating_point():
        return torch.round(x, decimals=decimals) if decimals else x.round()
    wide, power = widened(x), float(10 ** min(abs(decimals), 308))
    whole = divide((wide * power).round(), power) if decimals > 0 else divide(wide, power).round() * power
    return whole.to(x.dtype)


@rule("frac")
def fraction(x: Tensor) -> Tensor:
    return x - x.trunc()


@rule("deg2rad")
@in_floats(1)
def radians(x: Tensor) -> Tensor:
    return x * (torch.pi / 180)


@rule("rad2deg")
@in_floats(1)
def degrees(x: Tensor) -> Tensor:
    return x * (180 / torch.pi)


@rule("signbit")
def has_sign(x: Tensor) -> Tensor:
    """A NaN has none, since each device gives the NaNs that it makes a sign of its own."""
    return x.signbit() & ~x.isnan()


@rule("copysign")
@in_floats(2)
def with_sign_of(x: Tensor, other: Tensor) -> Tensor:
    return x.copysign(other.nan_to_num(0.0))


@rule("isclose")
def is_close(
    x: Tensor, other: Tensor, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Tensor:
    x, other = widened(x), widened(other)
    is_equal = (x == other) | (x.isnan() & other.isnan()) if equal_nan else x == other
    if not x.is_floating_point():
        x, other = x.float(), other.float()
    gap = (x - other).abs()
    return is_equal | (gap.isfinite() & (gap <= atol + (other * rtol).abs()))


@rule("allclose")
def are_close(*args: Any) -> bool:
    return bool(is_close(*args).all())


# These are exact for real numbers, and a rule gets no others.
rule("abs absolute")(lambda x: x.abs())
rule("sgn")(lambda x: x.sign())
rule("reciprocal")(lambda x: x.reciprocal())
rule("diff")(lambda *args: torch.diff(*args))
