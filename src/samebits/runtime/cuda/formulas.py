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
    """Adding 2^52, or 2^23, leaves the biased exponent in the lowest bits."""
    if exponent.dtype == tl.float32:
        bits = (exponent + (2.0**23 + 127)).to(tl.int32, bitcast=True) << 23
    else:
        bits = (exponent + (2.0**52 + 1023)).to(tl.int64, bitcast=True) << 52
    return bits.to(exponent.dtype, bitcast=True)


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


@triton.jit
def by_type(like: tl.tensor, for_float32: tl.tensor, for_float64: tl.tensor) -> tl.tensor:
    return (for_float32 if like.dtype == tl.float32 else for_float64) - tl.zeros_like(like)


@triton.jit
def polynomial(x: tl.tensor, coefficients: tl.constexpr) -> tl.tensor:
    total = coefficients[0] - tl.zeros_like(x)
    for place in tl.static_range(1, len(coefficients)):
        total = fma(total, x, coefficients[place])
    return total


@triton.jit
def look_up(index: tl.tensor, table: tl.constexpr) -> tl.tensor:
    found = tl.zeros_like(index)
    for place in tl.static_range(len(table)):
        found = tl.where(index == place, table[place], found)
    return found


@triton.jit
def copy_sign(magnitude: tl.tensor, sign: tl.tensor) -> tl.tensor:
    words: tl.constexpr = tl.uint32 if sign.dtype == tl.float32 else tl.uint64
    last: tl.constexpr = words.primitive_bitwidth - 1
    bits = tl.abs(magnitude).to(words, bitcast=True) | sign.to(words, bitcast=True) >> last << last
    return bits.to(sign.dtype, bitcast=True)


@triton.jit
def exponent(value: tl.tensor) -> tl.tensor:
    return ((value.to(tl.int64, bitcast=True) >> 52 & 0x7FF).to(tl.int32) - 1023).to(tl.float64)


# Triton evaluates annotations, and its interpreter looks for `tl` among a function's globals.
_SCOPE = {"tl": tl, "Value": tl.tensor, **{name: globals()[name] for name in formulas.PRIMITIVES}}

compiled = formulas.compiler(_SCOPE, triton.jit)
