"""`exp` and `sigmoid` from IEEE arithmetic alone, since no two maths libraries round them alike.

Constants stand where they are used: Triton rounds one that is given a name to float32.
"""

from samebits.formulas.primitives import Value, convert, divide, half, minimum, power_of_two, where, widen


def nearest_whole(value: Value) -> Value:
    """Ties go to even. A float64 near 1.5 * 2^52 has no fraction."""
    return (value + 6755399441055744.0) - 6755399441055744.0


def exp_float64(x: Value) -> Value:
    """exp(x) = 2^k exp(r), where r = x - k ln 2 is small enough for 14 terms of Taylor's series."""
    x = where(x > 710.0, 710.0, where(x < -746.0, -746.0, x))  # these already give infinity and 0
    k = nearest_whole(x * 1.4426950408889634)
    high = x - k * 0.6931471803691238  # ln 2 to 32 bits, so neither step rounds
    low = k * 1.9082149292705877e-10  # the rest of ln 2
    r = high - low
    p = r * (1 / 6227020800) + 1 / 479001600
    p = r * p + 1 / 39916800
    p = r * p + 1 / 3628800
    p = r * p + 1 / 362880
    p = r * p + 1 / 40320
    p = r * p + 1 / 5040
    p = r * p + 1 / 720
    p = r * p + 1 / 120
    p = r * p + 1 / 24
    p = r * p + 1 / 6
    p = r * p + 1 / 2
    reduced = (high + ((r * r) * p - low)) + 1.0
    # 2^k itself can be out of range. Of two factors, only the second rounds.
    first = nearest_whole(half(k))
    return (reduced * power_of_two(first)) * power_of_two(k - first)


def exp(x: Value) -> Value:
    """Correctly rounded for every float32, as `tests/formulas/every_float32.py` shows."""
    return convert(exp_float64(widen(x)), x)


def sigmoid(x: Value) -> Value:
    denominator = exp_float64(0.0 - widen(x)) + 1.0
    return convert(divide(convert(1, denominator), denominator), x)


def far_below(logit: Value) -> Value:
    """A bound under which every logit has a smaller `sigmoid` than `logit` has, after rounding.

    Up to 8, a step of 2^-7 changes the true sigmoid by over 2^-19 of itself. Down to -80 it is a normal
    float32, so ours is within 2^-23 of it. The bound only spares work: it decides no bits.
    """
    return where(logit > -80.0, minimum(logit, 8.0) - 0.0078125, float("-inf"))
