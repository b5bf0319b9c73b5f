"""The exponential that layers are built on. It stays in the type of its argument, and is within an ulp."""

from samebits.formulas.primitives import Value, by_type, fma, half, polynomial, power_of_two, where


def to_whole(value: Value) -> Value:
    """The nearest, and ties to even, for magnitudes under 2^22 or 2^51."""
    shift = by_type(value, 12582912.0, 6755399441055744.0)
    return (value + shift) - shift


def at_most(value: Value, limit: Value) -> Value:
    """NaN stays."""
    return where(value > limit, limit, value)


def at_least(value: Value, limit: Value) -> Value:
    return where(value < limit, limit, value)


def far(like: Value) -> Value:
    """A distance from 0 at which the exponential is long past its range."""
    return by_type(like, 120.0, 800.0)


def split_exp(x: Value, extra: Value) -> tuple[Value, Value]:
    """f and k, where exp(x + extra) = 2^k (1 + f). `x` is no further than `far`, and `extra` is tiny."""
    k = to_whole(x * 1.4426950408889634)
    high = fma(k, by_type(x, -0.693145751953125, -0.6931471803691238), x)  # exact: ln 2 is cut short
    low = fma(k, by_type(x, -1.4286068203094173e-06, -1.9082149292705877e-10), extra)
    r = high + low
    rest = polynomial(
        r, (1 / 87178291200, 1 / 6227020800, 1 / 479001600, 1 / 39916800, 1 / 3628800, 1 / 362880, 1 / 40320)
    )
    p = fma(by_type(x, 1 / 40320, rest), r, 1 / 5040)
    p = fma(fma(fma(fma(fma(p, r, 1 / 720), r, 1 / 120), r, 1 / 24), r, 1 / 6), r, 0.5)
    return high + fma(r * r, p, low), k


def scaled(value: Value, k: Value) -> Value:
    """`value` times 2^k, which itself can be out of range."""
    first = to_whole(half(k))
    return (value * power_of_two(first)) * power_of_two(k - first)


def decay(x: Value) -> Value:
    """exp(x) for an `x` that is not above 0."""
    f, k = split_exp(at_least(x, far(x) * -1.0), 0.0)
    return ((f + 1.0) * power_of_two(k + by_type(x, 64.0, 256.0))) * by_type(x, 2.0**-64, 2.0**-256)
