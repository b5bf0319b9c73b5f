"""What formulas may call, defined for Python numbers. Each back end has its own version of each."""

import functools
import math
from fractions import Fraction
from typing import Any, TypeAlias

Value: TypeAlias = Any
"""One number, or many of one type that are treated alike."""


def where(condition: Value, if_true: Value, if_false: Value) -> Value:
    return if_true if condition else if_false


def minimum(a: Value, b: Value) -> Value:
    """Either argument for a NaN or two zeros: devices differ, so no result may depend on which."""
    return min(a, b)


def maximum(a: Value, b: Value) -> Value:
    """Either argument for a NaN or two zeros, like `minimum`."""
    return max(a, b)


def half(value: Value) -> Value:
    """`value / 2` in the type of `value`. Numba would widen a float32 that meets a literal."""
    return value / 2


def nan_unless(condition: Value, value: Value) -> Value:
    return value if condition else math.nan


def fma(a: Value, b: Value, c: Value) -> Value:
    """`a * b + c`, rounded once. Only layers may use it. A literal takes the type of the others."""
    return float(Fraction(a) * Fraction(b) + Fraction(c))


def square_root(value: Value) -> Value:
    """The IEEE one. Triton's `sqrt` is approximate."""
    return math.sqrt(value)


def divide(numerator: Value, denominator: Value) -> Value:
    """The IEEE quotient. Triton's `/` is approximate."""
    return numerator / denominator


def divide_where(condition: Value, numerator: Value, denominator: Value) -> Value:
    """The IEEE quotient where `condition` holds, else +0."""
    return numerator / denominator if condition else 0.0


def convert(number: Value, like: Value) -> Value:
    """`number` rounded to the float type of `like`."""
    return float(number)


def widen(value: Value) -> Value:
    """`value` as a float64."""
    return float(value)


def power_of_two(exponent: Value) -> Value:
    """2 to a whole `exponent`, if that is a normal number of its float type. NaN gives any value."""
    return 2.0**exponent


def truncate(value: Value) -> Value:
    """The integer part. Devices agree only on numbers that an int32 can hold."""
    return int(value)


def whole(value: Value) -> Value:
    """A whole float64 that an int64 can hold, as one."""
    return int(value)


def absolute(value: Value) -> Value:
    return abs(value)


def binade(value: Value) -> Value:
    """The exponent bits of a float64 alone: the power of two at or below its magnitude, or 0 if subnormal."""
    return 2.0 ** (math.frexp(value)[1] - 1) if abs(value) >= 2.0**-1022 else 0.0


def by_type(like: Value, for_float32: Value, for_float64: Value) -> Value:
    """One of two values or literals, in the type of `like`. The other costs nothing."""
    return for_float64


def polynomial(x: Value, coefficients: tuple[float, ...]) -> Value:
    """By Horner's rule and `fma`, from the highest power down. The coefficients are literals."""
    return functools.reduce(lambda total, coefficient: fma(total, x, coefficient), coefficients)


def look_up(index: Value, table: tuple[float, ...]) -> Value:
    """The literal at a whole float `index`, in its type."""
    return table[int(index)]


def copy_sign(magnitude: Value, sign: Value) -> Value:
    return math.copysign(magnitude, sign)


def exponent(value: Value) -> Value:
    """The exponent field of a float64, less its bias, as a float64."""
    return float(math.frexp(value)[1] - 1)
