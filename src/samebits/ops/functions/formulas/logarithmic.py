"""Logarithms, powers and hyperbolic functions, in float64."""

from samebits.formulas.fused_exp import at_least, at_most, decay, scaled, split_exp
from samebits.formulas.primitives import (
    Value,
    absolute,
    binade,
    convert,
    copy_sign,
    divide,
    exponent,
    fma,
    half,
    nan_unless,
    polynomial,
    square_root,
    where,
)
from samebits.ops.functions.formulas.activations import expm1, inverse
from samebits.ops.functions.formulas.pairs import added, multiplied, nearest_integer, times_constant


def log_pair(x: Value) -> tuple[Value, Value]:
    """Of a positive finite 2^e m, to about 64 bits: e ln 2 + 2 atanh(s), where s = (m - 1) / (m + 1)."""
    normal = where(x < 1e-300, x * 1.2676506002282294e30, x)
    m, e = divide(normal, binade(normal)), exponent(normal)
    e = where(x < 1e-300, e - 100.0, e)
    m, e = where(m > 1.4142135623730951, half(m), m), where(m > 1.4142135623730951, e + 1.0, e)
    below, lost = added(m, convert(1, m))
    s = divide(m - 1.0, below)
    s_low = divide(fma(s * -1.0, below, m - 1.0) - s * lost, below)
    z, z_low = multiplied(s, s)
    cube, cube_low = multiplied(z, s)
    second, low = times_constant(cube, fma(z_low, s, cube_low), 2 / 3, 3.700743415417188e-17)
    rest = polynomial(
        z, (2 / 25, 2 / 23, 2 / 21, 2 / 19, 2 / 17, 2 / 15, 2 / 13, 2 / 11, 2 / 9, 2 / 7, 2 / 5)
    )
    low = fma(cube * z, rest, fma(s_low * 2.0, z + 1.0, low))
    high, first_lost = added(s * 2.0, second)
    high, second_lost = added(e * 0.6931471803691238, high)
    return added(high, fma(e, 1.9082149292705877e-10, low + (first_lost + second_lost)))


def with_ends(x: Value, logarithm: Value) -> Value:
    return nan_unless(x >= 0.0, where(x == 0.0, float("-inf"), where(x == float("inf"), x, logarithm)))


def log(x: Value) -> Value:
    return with_ends(x, log_pair(x)[0])


def log_times(x: Value, constant: Value, rest: Value) -> Value:
    high, low = log_pair(x)
    high, low = times_constant(high, low, constant, rest)
    return with_ends(x, high + low)


def log2(x: Value) -> Value:
    return log_times(x, 1.4426950408889634, 2.0355273740931033e-17)


def log10(x: Value) -> Value:
    return log_times(x, 0.4342944819032518, 1.098319650216765e-17)


def log1p(x: Value) -> Value:
    whole, lost = added(x, convert(1, x))
    high, low = log_pair(whole)
    return copy_sign(with_ends(whole, high + (low + divide(lost, whole))), x)


def exp_of_pair(high: Value, low: Value) -> Value:
    f, k = split_exp(at_least(at_most(high, 800.0), -800.0), where(absolute(high) < 800.0, low, 0.0))
    return scaled(f + 1.0, k)


def exp2(x: Value) -> Value:
    high, low = times_constant(x, 0.0, 0.6931471805599453, 2.3190468138462996e-17)
    return exp_of_pair(high, low)


def pow(x: Value, y: Value) -> Value:
    """With the special cases of C's."""
    size = absolute(x)
    high, low = log_pair(size)
    product, lost = multiplied(y, with_ends(size, high))
    result = where(size == 1.0, nan_unless(y == y, size), exp_of_pair(product, fma(y, low, lost)))
    is_whole = nearest_integer(y) == y
    result = where(
        is_whole & (absolute(nearest_integer(half(y)) - half(y)) > 0.0), copy_sign(result, x), result
    )
    result = nan_unless(is_whole | (x >= 0.0) | (size == float("inf")), result)
    return where((y == 0.0) | (x == 1.0), 1.0, result)


def softplus(x: Value) -> Value:
    return where(x > 0.0, x, 0.0) + log1p(decay(absolute(x) * -1.0))


def half_exp(a: Value) -> Value:
    f, k = split_exp(at_most(a, 800.0), 0.0)
    return scaled(f + 1.0, k - 1.0)


def sinh(x: Value) -> Value:
    less_one = expm1(absolute(x))
    near = half(less_one + divide(less_one, less_one + 1.0))
    return copy_sign(where(absolute(x) > 20.0, half_exp(absolute(x)), near), x)


def cosh(x: Value) -> Value:
    rising = half_exp(absolute(x))
    return fma(inverse(rising), 0.25, rising)


def log_of_large(a: Value, less_one: Value) -> Value:
    """log(1 + `less_one`), which for a large `a` is log(2a)."""
    return log1p(where(a > 1e30, a, less_one)) + where(a > 1e30, 0.6931471805599453, convert(0, a))


def asinh(x: Value) -> Value:
    a = absolute(x)
    return copy_sign(log_of_large(a, a + divide(a * a, square_root(fma(a, a, 1.0)) + 1.0)), x)


def acosh(x: Value) -> Value:
    return nan_unless(x >= 1.0, log_of_large(x, (x - 1.0) + square_root(fma(x, x, -1.0))))


def atanh(x: Value) -> Value:
    a = absolute(x)
    return nan_unless(a <= 1.0, copy_sign(half(log1p(divide(a * 2.0, 1.0 - a))), x))
