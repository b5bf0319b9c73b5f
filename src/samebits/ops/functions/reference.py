"""The functions by the book. Each is an algorithm, so these take the same steps as the kernels, in NumPy."""

import math
from collections.abc import Callable
from fractions import Fraction
from typing import Any

import numpy as np

from samebits.ops.heads.reference import exp, sigmoid
from samebits.ops.layers.reference import decay, far, finished, fma, polynomial, scaled, split_exp, widened

Array = np.ndarray
Pair = tuple[Array, Array]

# Chebyshev fits, by the size of the type.
# fmt: off
GAUSSIAN_RATIO = {
    4: [-0.00012555839, 0.00018899652, 0.0015668817, -0.0035209728, -0.0075254026, 0.060406186, -0.1865233,
        0.3871367, -0.60789657, 0.75528514],
    8: [-9.99062416002328e-10, -1.015295717649753e-11, 1.3976528155950821e-08, 1.4842390072751347e-08,
        -7.634712843441086e-08, -1.546196819122192e-07, 2.6354310560684456e-07, 1.0200713392568465e-06,
        -6.249906995369785e-07, -5.919013186154044e-06, 7.149308325478401e-07, 3.51442149682578e-05,
        -1.9078434059248706e-06, -0.00023109482414997105, 0.00013334424978358428, 0.0016308184424805887,
        -0.0034796923618040597, -0.007540188965625017, 0.06039657489067665, -0.1865218579596934,
        0.38713740074221936, -0.6078966419718917, 0.7552851304157515],
}
SMALL_ERF = {
    4: [7.875875e-05, -0.00080168643, 0.0051890872, -0.026854211, 0.11283594, -0.37612626, 0.12837917],
    8: [5.957176147748911e-11, -1.1372848856791674e-09, 1.4659775274047436e-08, -1.6350312701054695e-07,
        1.6461000484121368e-06, -1.4925595266831182e-05, 0.0001205533111164271, -0.000854832698083379,
        0.0052239776248180145, -0.026866170645076792, 0.11283791670954879, -0.3761263890318375,
        0.1283791670955126],
}
# fmt: on


def _pi() -> Fraction:
    """To 1,300 bits, by Machin's formula."""
    terms = (
        (-1) ** n * (16 * 2**1320 // 5 ** (2 * n + 1) - 4 * 2**1320 // 239 ** (2 * n + 1)) // (2 * n + 1)
        for n in range(290)
    )
    return Fraction(sum(terms), 2**1320)


PI = _pi()
LN_2 = Fraction(2 * sum(Fraction(1, n * 3**n) for n in range(1, 99, 2)))
LN_10 = 3 * LN_2 + 2 * sum(Fraction(1, n * 9**n) for n in range(1, 99, 2))
DIGITS = np.array([2 ** (53 * place + 54) // PI % 2**53 for place in range(22)], float)


def elementwise(input: Array, function: str) -> Array:
    return _applied(function, input)


def pairwise(input: Array, other: Array, function: str) -> Array:
    return _applied(function, *np.broadcast_arrays(input, other))


@np.errstate(all="ignore")
def _applied(function: str, *arrays: Array) -> Array:
    values = [widened(each).ravel() for each in arrays]
    if function in IN_OWN_TYPE:
        result = IN_OWN_TYPE[function](*values)
    else:
        result = IN_FLOAT64[function](*(each.astype(float) for each in values)).astype(values[0].dtype)
    return finished(result, arrays[0].dtype).reshape(arrays[0].shape)


def _expm1(x: Array) -> Array:
    f, k = split_exp(x.clip(-60, far(x)))
    power = scaled(np.ones_like(k), k)
    return np.copysign(np.where(k > 100, scaled(1 + f, k), fma(f, power, power - 1)), x)


def _tanh(x: Array) -> Array:
    f, k = split_exp(2 * np.minimum(abs(x), 20))
    power = scaled(np.ones_like(k), k)
    above, below = fma(f, power, power - 1), fma(f, power, power + 1)
    guess = above * (1 / below)
    excess = fma(guess, fma(f, power, power + 1 - below), -fma(f, power, power - 1 - above))
    return np.copysign(fma(-(fma(guess, below, -above) + excess), 1 / below, guess), x)


def _gaussian_ratio(a: Array) -> Array:
    return polynomial((a - 4) * (1 / (a + 4)), GAUSSIAN_RATIO[a.itemsize]) * (1 / (a + 4))


def _bell(factor: Array, a: Array, rate: float) -> Array:
    f, k = split_exp(*(part * rate for part in _product(a, a)))
    return scaled(fma(factor, f, factor), k)


def _erf(x: Array) -> Array:
    a = np.minimum(abs(x), 6)
    small, tail = polynomial(a * a, SMALL_ERF[a.itemsize]), _bell(_gaussian_ratio(a * math.sqrt(2)), a, -1)
    return np.copysign(np.where(a < 1, fma(a, small, a), 1 - 2 * tail), x)


def _gelu(x: Array) -> Array:
    a = np.minimum(abs(x), 15 if x.itemsize == 4 else 40)
    tail = _bell(a * _gaussian_ratio(a), a, -0.5)
    return np.copysign(np.where(x > 0, x - tail, tail), x)


def _times_sigmoid(x: Array, z: Array) -> Array:
    f, k = split_exp(np.clip(-z, -60, far(z)))
    power = scaled(np.ones_like(k), -np.minimum(abs(k), 100))
    denominator = 1 + np.where(k > 0, f + power, fma(f, power, power))
    return scaled(np.maximum(x, -far(x)) / denominator, -np.maximum(k, 0))


def _mish(x: Array) -> Array:
    near = x.clip(-far(x), 20)
    f, k = split_exp(near)
    e = scaled(1 + f, k)
    return np.where(x > 20, x, scaled(near * (fma(f, e + 2, e + 2) / fma(e, e + 2, 2)), k))


def _sum(a: Any, b: Any) -> Pair:
    """And exactly what its rounding lost."""
    larger, smaller = np.where(abs(a) < abs(b), b, a), np.where(abs(a) < abs(b), a, b)
    return a + b, smaller - (a + b - larger)


def _product(a: Array, b: Any) -> Pair:
    return a * b, fma(a, b, -(a * b))


def _times(high: Array, low: Any, constant: Fraction) -> Pair:
    nearest = float(constant)
    product, lost = _product(high, nearest)
    return product, lost + fma(high, float(constant - Fraction(nearest)), low * nearest)


def _log_pair(x: Array) -> Pair:
    m, e = np.frexp(x)
    m, e = np.where(2 * m > math.sqrt(2), [m, e], [2 * m, e - 1])
    below, lost = _sum(m, 1)
    s = (m - 1) / below
    s_low = (fma(-s, below, m - 1) - s * lost) / below
    z, z_low = _product(s, s)
    cube, cube_low = _product(z, s)
    second, low = _times(cube, fma(z_low, s, cube_low), Fraction(2, 3))
    low = fma(cube * z, polynomial(z, [2 / n for n in range(25, 3, -2)]), fma(2 * s_low, 1 + z, low))
    high, first_lost = _sum(2 * s, second)
    high, second_lost = _sum(e * 0.6931471803691238, high)
    return _sum(high, fma(e, 1.9082149292705877e-10, low + (first_lost + second_lost)))


def _with_ends(x: Array, logarithm: Array) -> Array:
    return np.select([x == 0, x == np.inf, x > 0], [-np.inf, np.inf, logarithm], np.nan)


def _log1p(x: Array) -> Array:
    whole, lost = _sum(x, 1)
    high, low = _log_pair(whole)
    return np.copysign(_with_ends(whole, high + (low + lost / whole)), x)


def _exp_of_pair(high: Array, low: Any, halvings: int = 0) -> Array:
    f, k = split_exp(high.clip(-800, 800), np.where(abs(high) < 800, low, 0))
    return scaled(1 + f, k - halvings)


def _pow(x: Array, y: Array) -> Array:
    high, low = _log_pair(abs(x))
    product, lost = _product(y, _with_ends(abs(x), high))
    size = np.where((abs(x) == 1) & np.isinf(y), 1, _exp_of_pair(product, fma(y, low, lost)))
    is_complex = (x < 0) & np.isfinite(x) & (np.rint(y) != y)
    cases = [(y == 0) | (x == 1), is_complex, abs(np.fmod(y, 2)) == 1]
    return np.select(cases, [1, np.nan, np.copysign(size, x)], size)


def _sinh(x: Array) -> Array:
    less_one = _expm1(abs(x))
    near = (less_one + less_one / (less_one + 1)) / 2
    return np.copysign(np.where(abs(x) > 20, _exp_of_pair(abs(x), 0, 1), near), x)


def _cosh(x: Array) -> Array:
    rising = _exp_of_pair(abs(x), 0, 1)
    return fma(1 / rising, 0.25, rising)


def _log_of_large(a: Array, less_one: Array) -> Array:
    return np.where(a > 1e30, _log1p(a) + float(LN_2), _log1p(less_one))


def _sine(x: Array, ahead: int) -> Array:
    """Of an angle `ahead` quarter turns further on."""
    skipped = np.maximum((np.frexp(x)[1] - 55) // 53, 0)
    near = np.ldexp(x, -53 * skipped)
    digits = [np.ldexp(DIGITS[skipped + place], -53 * (place + 1)) for place in range(4)]
    *terms, low = (part for digit in digits[:3] for part in _product(near, digit))
    turns, high, low = np.full_like(x, ahead), np.zeros_like(x), fma(near, digits[3], low)
    for term in terms:
        high, lost = _sum(high, term - np.rint(term))
        turns, low = turns + np.rint(term) % 4, low + lost
    r, low = _times(*_sum(high - np.rint(high), low), PI / 2)
    z, turns = r * r, (turns + np.rint(high)) % 4
    odd, even = ([(-1) ** (n // 2) / math.factorial(n) for n in range(top, 2, -2)] for top in (17, 16))
    first = 1 - z / 2
    sine = r + fma(r * z, polynomial(z, odd), low * first)
    cosine = first + ((1 - first - z / 2) + fma(z * z, polynomial(z, even), -r * low))
    return np.select([turns == 0, turns == 1, turns == 2], [sine, cosine, -sine], -cosine)


def _atan2(y: Array, x: Array) -> Array:
    slope = np.where(abs(y) == abs(x), y != 0, np.minimum(abs(y), abs(x)) / np.maximum(abs(y), abs(x)))
    eighths = 1.0 * (slope > 0.41421356237309503)
    t = np.where(eighths, (slope - 1) / (slope + 1), slope)
    angle = fma(t * t * t, polynomial(t * t, [(-1) ** (n // 2) / n for n in range(43, 1, -2)]), t)
    for is_mirrored, axis in (abs(y) > abs(x), 2), (np.signbit(x), 4):
        eighths, angle = np.where(is_mirrored, [axis - eighths, -angle], [eighths, angle])
    return np.copysign(fma(eighths, math.pi / 4, fma(eighths, float((PI - Fraction(math.pi)) / 4), angle)), y)


IN_OWN_TYPE: dict[str, Callable[..., Array]] = {
    "sqrt": np.sqrt,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "expm1": _expm1,
    "tanh": _tanh,
    "erf": _erf,
    "gelu": _gelu,
    "gelu_tanh": lambda x: _times_sigmoid(x, x * fma(x * x, 0.07135481627260025, 1.5957691216057308)),
    "silu": lambda x: _times_sigmoid(x, x),
    "mish": _mish,
}
IN_FLOAT64: dict[str, Callable[..., Array]] = {
    "exp": exp,
    "sigmoid": sigmoid,
    "exp2": lambda x: _exp_of_pair(*_times(x, 0, LN_2)),
    "log": lambda x: _with_ends(x, _log_pair(x)[0]),
    "log2": lambda x: _with_ends(x, np.add(*_times(*_log_pair(x), 1 / LN_2))),
    "log10": lambda x: _with_ends(x, np.add(*_times(*_log_pair(x), 1 / LN_10))),
    "log1p": _log1p,
    "softplus": lambda x: np.maximum(x, 0) + _log1p(decay(-abs(x))),
    "sinh": _sinh,
    "cosh": _cosh,
    "asinh": lambda x: np.copysign(_log_of_large(abs(x), abs(x) + x * x / (np.sqrt(fma(x, x, 1)) + 1)), x),
    "acosh": lambda x: np.where(x >= 1, _log_of_large(x, x - 1 + np.sqrt(fma(x, x, -1))), np.nan),
    "atanh": lambda x: np.where(abs(x) <= 1, np.copysign(_log1p(2 * abs(x) / (1 - abs(x))) / 2, x), np.nan),
    "pow": _pow,
    "sin": lambda x: np.where(abs(x) < 1e-9, x, _sine(x, 0)),
    "cos": lambda x: _sine(x, 1),
    "tan": lambda x: np.where(abs(x) < 1e-9, x, _sine(x, 0) / _sine(x, 1)),
    "asin": lambda x: _atan2(x, np.sqrt(fma(-x, x, 1))),
    "acos": lambda x: _atan2(np.sqrt(fma(-x, x, 1)), x),
    "atan": lambda x: _atan2(x, np.ones_like(x)),
    "atan2": _atan2,
}
