"""Circular functions and their inverses, in float64."""

from samebits.formulas.fused_exp import at_least, to_whole
from samebits.formulas.primitives import (
    Value,
    absolute,
    convert,
    copy_sign,
    divide,
    exponent,
    fma,
    half,
    look_up,
    polynomial,
    power_of_two,
    square_root,
    where,
)
from samebits.ops.functions.formulas.pairs import added, multiplied, nearest_integer, times_constant


def digit(place: Value) -> Value:
    """Of 2 / pi, in base 2^53."""
    # fmt: off
    return look_up(place, (
        5734161139222658.0, 5814151408469972.0, 7440259586542284.0, 5563773718881558.0, 2066796102992750.0,
        2563573915284664.0, 55291115753100.0, 5098427330010289.0, 1465545334474430.0, 5835026907506289.0,
        6776677510095004.0, 7069188010357663.0, 2595984518904818.0, 2831001892290551.0, 4552804911380620.0,
        3195225570766134.0, 4461702110328553.0, 8190251822055336.0, 6397593724909042.0, 8751785341853560.0,
        5811081437509311.0, 3456741467624832.0,
    ))
    # fmt: on


def modulo_four(whole: Value) -> Value:
    """From -2 to 2."""
    return whole - nearest_integer(whole * 0.25) * 4.0


def taken_in(turns: Value, high: Value, low: Value, term: Value) -> tuple[Value, Value, Value]:
    whole = nearest_integer(term)
    high, lost = added(high, term - whole)
    return turns + modulo_four(whole), high, low + lost


def reduced(x: Value) -> tuple[Value, Value, Value]:
    """Whole quarter turns, and the angle that is left as a pair. Digits that give whole turns are skipped."""
    skipped = at_least(to_whole((exponent(x) - 80.0) * (1 / 53)), 0.0)
    x = x * power_of_two(skipped * -53.0)
    first, first_low = multiplied(x, digit(skipped) * 2.0**-53)
    second, second_low = multiplied(x, digit(skipped + 1.0) * 2.0**-106)
    third, low = multiplied(x, digit(skipped + 2.0) * 2.0**-159)
    low, zero = fma(x, digit(skipped + 3.0) * 2.0**-212, low), convert(0, x)
    turns, high, low = taken_in(zero, zero, low, first)
    turns, high, low = taken_in(turns, high, low, first_low)
    turns, high, low = taken_in(turns, high, low, second)
    turns, high, low = taken_in(turns, high, low, second_low)
    turns, high, low = taken_in(turns, high, low, third)
    whole = to_whole(high)
    high, low = added(high - whole, low)
    high, low = times_constant(high, low, 1.5707963267948966, 6.123233995736766e-17)
    return turns + whole, high, low


def sine_of(turns: Value, r: Value, low: Value) -> Value:
    """Taylor's series of both the sine and the cosine, of which the quarter decides."""
    z, turns = r * r, modulo_four(turns)
    # fmt: off
    odd = polynomial(z, (
        1 / 355687428096000, -1 / 1307674368000, 1 / 6227020800, -1 / 39916800, 1 / 362880, -1 / 5040,
        1 / 120, -1 / 6,
    ))
    even = polynomial(z, (
        1 / 20922789888000, -1 / 87178291200, 1 / 479001600, -1 / 3628800, 1 / 40320, -1 / 720, 1 / 24,
    ))
    # fmt: on
    first = 1.0 - half(z)
    sine = r + fma(r * z, odd, low * first)
    cosine = first + (((1.0 - first) - half(z)) + fma(z * z, even, r * low * -1.0))
    return where(absolute(turns) == 1.0, cosine * turns, where(turns == 0.0, sine, sine * -1.0))


def sin(x: Value) -> Value:
    turns, high, low = reduced(x)
    return where(absolute(x) < 1e-9, x, sine_of(turns, high, low))


def cos(x: Value) -> Value:
    turns, high, low = reduced(x)
    return sine_of(turns + 1.0, high, low)


def tan(x: Value) -> Value:
    turns, high, low = reduced(x)
    return where(absolute(x) < 1e-9, x, divide(sine_of(turns, high, low), sine_of(turns + 1.0, high, low)))


def atan2(y: Value, x: Value) -> Value:
    """Some eighths of a turn, plus or minus Taylor's series of an angle under a sixteenth."""
    rise, run = absolute(y), absolute(x)
    slope = divide(where(rise > run, run, rise), where(rise > run, rise, run))
    slope = where(rise == run, where(rise > 0.0, 1.0, rise), slope)
    is_steep = slope > 0.41421356237309503
    t = where(is_steep, divide(slope - 1.0, slope + 1.0), slope)
    # fmt: off
    series = polynomial(t * t, (
        -1 / 43, 1 / 41, -1 / 39, 1 / 37, -1 / 35, 1 / 33, -1 / 31, 1 / 29, -1 / 27, 1 / 25, -1 / 23, 1 / 21,
        -1 / 19, 1 / 17, -1 / 15, 1 / 13, -1 / 11, 1 / 9, -1 / 7, 1 / 5, -1 / 3,
    ))
    # fmt: on
    eighths, angle = where(is_steep, 1.0, convert(0, t)), fma(t * t * t, series, t)
    eighths, angle = where(rise > run, 2.0 - eighths, eighths), where(rise > run, angle * -1.0, angle)
    is_left = copy_sign(convert(1, x), x) < 0.0
    eighths, angle = where(is_left, 4.0 - eighths, eighths), where(is_left, angle * -1.0, angle)
    return copy_sign(fma(eighths, 0.7853981633974483, fma(eighths, 3.061616997868383e-17, angle)), y)


def atan(x: Value) -> Value:
    return atan2(x, convert(1, x))


def asin(x: Value) -> Value:
    return atan2(x, square_root(fma(x * -1.0, x, 1.0)))


def acos(x: Value) -> Value:
    return atan2(square_root(fma(x * -1.0, x, 1.0)), x)
