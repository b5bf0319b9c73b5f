"""The links that are not functions. Each has the steps of the mode's rule of the same name."""

from samebits.formulas.primitives import Value, convert, divide, fma, where


def add(x: Value, other: Value) -> Value:
    return x + other


def subtract(x: Value, other: Value) -> Value:
    return x - other


def subtract_from(x: Value, other: Value) -> Value:
    return other - x


def multiply(x: Value, other: Value) -> Value:
    return x * other


def divide_by(x: Value, other: Value) -> Value:
    return divide(x, other)


def divide_into(x: Value, other: Value) -> Value:
    return divide(other, x)


def scale_and_shift(x: Value, scale: Value, shift: Value) -> Value:
    return fma(x, scale, shift)


def relu(x: Value) -> Value:
    return where(x <= 0.0, 0.0, x)


def at_least(x: Value, bound: Value) -> Value:
    """Like `at_most`, for a bound that is neither a zero nor NaN."""
    return where(x < bound, bound, x)


def at_most(x: Value, bound: Value) -> Value:
    return where(x > bound, bound, x)


def leaky_relu(x: Value, slope: Value) -> Value:
    return where(x > 0.0, x, x * slope)


def relu6(x: Value) -> Value:
    return where(x > 6.0, 6.0, relu(x))


def hardsigmoid(x: Value) -> Value:
    return divide(relu6(x + 3.0), convert(6, x))


def hardswish(x: Value) -> Value:
    return divide(relu6(x + 3.0) * x, convert(6, x))
