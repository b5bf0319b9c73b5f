"""The functions that stay in the type of their argument."""

from samebits.formulas.fused_exp import at_least, at_most, far, scaled, split_exp
from samebits.formulas.primitives import (
    Value,
    absolute,
    by_type,
    convert,
    copy_sign,
    divide,
    fma,
    polynomial,
    power_of_two,
    square_root,
    where,
)


def inverse(x: Value) -> Value:
    return divide(convert(1, x), x)


def sqrt(x: Value) -> Value:
    return square_root(x)


def rsqrt(x: Value) -> Value:
    return inverse(square_root(x))


def expm1(x: Value) -> Value:
    f, k = split_exp(at_least(at_most(x, far(x)), -60.0), 0.0)
    power = power_of_two(at_most(k, 100.0))
    return copy_sign(where(k > 100.0, scaled(f + 1.0, k), fma(f, power, power - 1.0)), x)


def tanh(x: Value) -> Value:
    """(e - 1) / (e + 1) for e = exp(2|x|), corrected for the roundings of both and of the quotient."""
    f, k = split_exp(at_most(absolute(x), 20.0) * 2.0, 0.0)
    power = power_of_two(k)
    above, below = fma(f, power, power - 1.0), fma(f, power, power + 1.0)
    lost_above, lost_below = fma(f, power, (power - 1.0) - above), fma(f, power, (power + 1.0) - below)
    factor = inverse(below)
    guess = above * factor
    excess = fma(guess, below, above * -1.0) + fma(guess, lost_below, lost_above * -1.0)
    return copy_sign(fma(excess * -1.0, factor, guess), x)


def gaussian_ratio(a: Value) -> Value:
    """The normal distribution's tail beyond `a`, over exp(-a^2 / 2). A Chebyshev fit up to 15, or 40."""
    factor = inverse(a + 4.0)
    t = (a - 4.0) * factor
    # fmt: off
    short = polynomial(t, (
        -0.00012555839, 0.00018899652, 0.0015668817, -0.0035209728, -0.0075254026, 0.060406186, -0.1865233,
        0.3871367, -0.60789657, 0.75528514,
    ))
    long = polynomial(t, (
        -9.99062416002328e-10, -1.015295717649753e-11, 1.3976528155950821e-08, 1.4842390072751347e-08,
        -7.634712843441086e-08, -1.546196819122192e-07, 2.6354310560684456e-07, 1.0200713392568465e-06,
        -6.249906995369785e-07, -5.919013186154044e-06, 7.149308325478401e-07, 3.51442149682578e-05,
        -1.9078434059248706e-06, -0.00023109482414997105, 0.00013334424978358428, 0.0016308184424805887,
        -0.0034796923618040597, -0.007540188965625017, 0.06039657489067665, -0.1865218579596934,
        0.38713740074221936, -0.6078966419718917, 0.7552851304157515,
    ))
    # fmt: on
    return by_type(a, short, long) * factor


def bell(factor: Value, a: Value, rate: Value) -> Value:
    """`factor` exp(`rate` a^2), where `rate` is a power of two."""
    square = a * a
    f, k = split_exp(square * rate, fma(a, a, square * -1.0) * rate)
    return scaled(fma(factor, f, factor), k)


def erf(x: Value) -> Value:
    a = at_most(absolute(x), 6.0)
    # fmt: off
    short = polynomial(a * a, (
        7.875875e-05, -0.00080168643, 0.0051890872, -0.026854211, 0.11283594, -0.37612626, 0.12837917,
    ))
    long = polynomial(a * a, (
        5.957176147748911e-11, -1.1372848856791674e-09, 1.4659775274047436e-08, -1.6350312701054695e-07,
        1.6461000484121368e-06, -1.4925595266831182e-05, 0.0001205533111164271, -0.000854832698083379,
        0.0052239776248180145, -0.026866170645076792, 0.11283791670954879, -0.3761263890318375,
        0.1283791670955126,
    ))
    # fmt: on
    tail = bell(gaussian_ratio(a * 1.4142135623730951), a, -1.0)
    return copy_sign(where(a < 1.0, fma(a, by_type(a, short, long), a), fma(tail, -2.0, 1.0)), x)


def gelu(x: Value) -> Value:
    a = at_most(absolute(x), by_type(x, 15.0, 40.0))
    tail = bell(a * gaussian_ratio(a), a, -0.5)
    return copy_sign(where(x > 0.0, x - tail, tail), x)


def times_sigmoid(x: Value, z: Value) -> Value:
    """x / (1 + exp(-z)), for a `z` of the sign of `x` and no smaller. A large exponential is scaled last."""
    f, k = split_exp(at_least(at_most(z * -1.0, far(z)), -60.0), 0.0)
    power = power_of_two(at_most(absolute(k), 100.0) * -1.0)
    denominator = fma(f, where(k > 0.0, 1.0, power), power) + 1.0
    quotient = divide(at_least(x, far(x) * -1.0), denominator)
    return scaled(quotient, where(k > 0.0, k * -1.0, 0.0))


def silu(x: Value) -> Value:
    return times_sigmoid(x, x)


def gelu_tanh(x: Value) -> Value:
    return times_sigmoid(x, x * fma(x * x, 0.07135481627260025, 1.5957691216057308))


def mish(x: Value) -> Value:
    """x n / (n + 2), where n = e (e + 2) for e = exp(x)."""
    near = at_least(at_most(x, 20.0), far(x) * -1.0)
    f, k = split_exp(near, 0.0)
    e = scaled(f + 1.0, k)
    share = divide(fma(f, e + 2.0, e + 2.0), fma(e, e + 2.0, 2.0))
    return where(x > 20.0, x, scaled(near * share, k))
