"""float64 arithmetic that keeps what a rounding loses, as the second of a pair."""

from samebits.formulas.primitives import Value, absolute, copy_sign, fma, where


def added(a: Value, b: Value) -> tuple[Value, Value]:
    total = a + b
    part = total - a
    return total, (a - (total - part)) + (b - part)


def multiplied(a: Value, b: Value) -> tuple[Value, Value]:
    product = a * b
    return product, fma(a, b, product * -1.0)


def times_constant(high: Value, low: Value, constant: Value, rest: Value) -> tuple[Value, Value]:
    product, lost = multiplied(high, constant)
    return product, lost + fma(high, rest, low * constant)


def nearest_integer(x: Value) -> Value:
    """Of any magnitude."""
    size = absolute(x)
    return where(size < 4503599627370496.0, copy_sign((size + 4503599627370496.0) - 4503599627370496.0, x), x)
