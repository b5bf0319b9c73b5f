"""The first stage of `reduce`: float64 sums, in any order, that know how wrong they can be.

A total is (high, low, error_bound), and the true sum lies within `error_bound` of high + low. Let u = 2^-53.

1. `two_sum` and `two_product` lose nothing: they return a rounded result and exactly what it lacks. Whatever
   a step below drops is such a remainder, and its magnitude goes into the bound. So a bound of 0 means exact.
2. `bounded` spares that work for d values of 24 bits or fewer. Their partial sums stay within
   R = d * largest, so plain additions err by at most d * u * R in all. And each value is a multiple of a
   power of two q > smallest * 2^-24. If R <= smallest * 2^29, every partial sum is such a multiple below
   2^53 * q, which float64 holds: none rounded.
3. The bound is itself rounded, in fewer than 2^36 steps, so it may be short by 2^-17 of itself. `certify`
   takes four times as much, and more for the rounding of the interval's ends.
4. Rounding is monotonic. So if both ends round to one number, the true value does too.

An overflow anywhere leaves a NaN in `low` or `error_bound`, which certifies nothing.
"""

from samebits.formulas.primitives import (
    Value,
    absolute,
    binade,
    divide,
    maximum,
    minimum,
    where,
    whole,
    widen,
)


def two_sum(a: Value, b: Value) -> Value:
    total = a + b
    virtual = total - a
    return total, (a - (total - virtual)) + (b - virtual)


def halves(value: Value) -> Value:
    """Two parts of 26 bits."""
    scaled = value * 134217729.0
    upper = scaled - (scaled - value)
    return upper, value - upper


def two_product(a: Value, b: Value) -> Value:
    """Exact unless the product is near underflow."""
    x, y, product = halves(a), halves(b), a * b
    return product, (((x[0] * y[0] - product) + x[0] * y[1]) + x[1] * y[0]) + x[1] * y[1]


def add(total: Value, value: Value) -> Value:
    high, carried = two_sum(total[0], value)
    low, lost = two_sum(total[1], carried)
    return high, low, total[2] + absolute(lost)


def merge(a: Value, b: Value) -> Value:
    high, low, error_bound = add(a, b[0])
    low, lost = two_sum(low, b[1])
    return high, low, (error_bound + b[2]) + absolute(lost)


def square(value: Value) -> Value:
    """As a total. One that could underflow is all error."""
    tiny = absolute(value) < 1e-140
    kept = where(tiny, 0.0, value)
    high, low = two_product(kept, kept)
    return high, low, where(tiny, absolute(value), 0.0)


def bounded(state: Value, depth: Value) -> Value:
    """The total of at most `depth` values, which is under 2^29.

    `state` is their plain float64 sum, their largest magnitude, and their smallest but for 0.
    """
    reach = widen(state[1]) * depth
    error_bound = where(reach <= widen(state[2]) * 536870912.0, 0.0, (reach * depth) * 1.1102230246251565e-16)
    return state[0], error_bound * 0.0, error_bound


def quotient_and_rest(value: Value, count: Value) -> Value:
    """The rest is exact: that of a rounded division always fits."""
    quotient = where(absolute(value) > 1e-250, divide(value, count), 0.0)
    product, lacking = two_product(quotient, count)
    return quotient, (value - product) - lacking


def mean(total: Value, count: Value) -> Value:
    high, low = two_sum(total[0], total[1])
    high, rest = quotient_and_rest(high, count)
    rest, lost = two_sum(rest, low)
    low, rest = quotient_and_rest(rest, count)
    error_bound = (total[2] + absolute(lost)) + absolute(rest)
    return (
        high,
        low,
        divide(error_bound, count) + minimum(error_bound, 1e-300),
    )  # the division could underflow to 0


def rounded(value: Value, spacing: Value, min_normal: Value) -> Value:
    """To p bits, for a `spacing` of 1.5 * 2^(53 - p). A `spacing` of 0 leaves it a float64."""
    shift = maximum(binade(value), min_normal) * spacing
    return (value + shift) - shift


def certify(total: Value, spacing: Value, min_normal: Value) -> Value:
    """A float64, and whether it is sure to round to the result's type as the true value does."""
    high, low = two_sum(total[0], total[1])
    # For a narrower type, adding `low` would round twice. So there it counts as error.
    error_bound = where(spacing == 0.0, total[2], total[2] + absolute(low))
    low, scale = where(spacing == 0.0, low, 0.0), where(spacing == 0.0, low, high)
    margin = where(error_bound == 0.0, 0.0, error_bound * 4.0 + absolute(scale) * 8.881784197001252e-16)
    lower, upper = high + (low - margin), high + (low + margin)
    sign_is_sure = (margin == 0.0) | (lower > 0.0) | (upper < 0.0)
    return lower, sign_is_sure & (rounded(lower, spacing, min_normal) == rounded(upper, spacing, min_normal))


def as_integer(total: Value) -> Value:
    """A sum of integers, up to the largest int64. Below 2^64, no step above drops a unit of it."""
    high, low = two_sum(total[0], total[1])
    first = minimum(high, 4611686018427387904.0)
    second = whole(minimum(high - first, 6917529027641081856.0)) + whole(low)
    return whole(first) + where(second > 0x3FFF_FFFF_FFFF_FFFF, 0x3FFF_FFFF_FFFF_FFFF, second)


def integer_mean(total: Value, count: Value) -> Value:
    """Ties go to even."""
    size = where(total < 0, -total, total)
    quotient = size // count
    quotient += where(2 * (size - quotient * count) + (quotient & 1) > count, 1, 0)
    return where(total < 0, -quotient, quotient)


def saturated(value: Value, lowest: Value, highest: Value) -> Value:
    return where(value < lowest, lowest, where(value > highest, highest, value))
