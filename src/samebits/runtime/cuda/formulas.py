"""Compiles formulas with Triton."""

import triton
import triton.language as tl

from samebits import formulas
from samebits.runtime.cuda.fused import fma as fma


@triton.jit
def where(condition: tl.tensor, if_true: tl.tensor, if_false: tl.tensor) -> tl.tensor:
    return tl.where(condition, if_true, if_false)


@triton.jit
def minimum(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return tl.minimum(a, b)


@triton.jit
def maximum(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return tl.maximum(a, b)


@triton.jit
def half(value: tl.tensor) -> tl.tensor:
    return value * 0.5


@triton.jit
def nan_unless(condition: tl.tensor, value: tl.tensor) -> tl.tensor:
    return tl.where(condition, value, float("nan"))


@triton.jit
def square_root(value: tl.tensor) -> tl.tensor:
    # `sqrt` is approximate for float32, and `sqrt_rn` refuses float64.
    return tl.sqrt_rn(value) if value.dtype == tl.float32 else tl.sqrt(value)


@triton.jit
def divide(numerator: tl.tensor, denominator: tl.tensor) -> tl.tensor:
    numerator, denominator = tl.broadcast(numerator, denominator)
    # `/` is approximate for float32, and `div_rn` refuses float64.
    return tl.div_rn(numerator, denominator) if numerator.dtype == tl.float32 else numerator / denominator


@triton.jit
def divide_where(condition: tl.tensor, numerator: tl.tensor, denominator: tl.tensor) -> tl.tensor:
    # A zero or NaN operand in any lane sends the whole warp through the division's slow path.
    numerator = tl.where(condition, numerator, 1.0)
    denominator = tl.where(condition, denominator, 1.0)
    return tl.where(condition, divide(numerator, denominator), 0.0)


@triton.jit
def convert(number: tl.tensor, like: tl.tensor) -> tl.tensor:
    return tl.cast(number, like.dtype)


@triton.jit
def widen(value: tl.tensor) -> tl.tensor:
    return value.to(tl.float64)


@triton.jit
def power_of_two(exponent: tl.tensor) -> tl.tensor:
    """Adding 2^52 leaves the biased exponent in the lowest bits."""
    return ((exponent + (2.0**52 + 1023)).to(tl.int64, bitcast=True) << 52).to(tl.float64, bitcast=True)


@triton.jit
def truncate(value: tl.tensor) -> tl.tensor:
    return value.to(tl.int32)


@triton.jit
def whole(value: tl.tensor) -> tl.tensor:
    return value.to(tl.int64)


@triton.jit
def absolute(value: tl.tensor) -> tl.tensor:
    return tl.abs(value)


@triton.jit
def binade(value: tl.tensor) -> tl.tensor:
    return (value.to(tl.int64, bitcast=True) & 0x7FF0_0000_0000_0000).to(tl.float64, bitcast=True)


# Triton evaluates annotations, and its interpreter looks for `tl` among a function's globals.
_SCOPE = {"tl": tl, "Value": tl.tensor, **{name: globals()[name] for name in formulas.PRIMITIVES}}

compiled = formulas.compiler(_SCOPE, triton.jit)
