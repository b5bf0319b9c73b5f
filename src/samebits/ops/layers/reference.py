"""The steps that the references of layers share."""

import math
from collections.abc import Sequence
from fractions import Fraction
from typing import Any

import numpy as np


def widened(values: np.ndarray) -> np.ndarray:
    """In the type of the arithmetic."""
    return values.astype(np.promote_types(values.dtype, np.float32))


@np.errstate(all="ignore")
def finished(values: np.ndarray, dtype: np.dtype[Any]) -> np.ndarray:
    """Rounded once, with the one NaN."""
    return np.where(np.isnan(values), np.nan, values).astype(dtype, order="C")


@np.errstate(all="ignore")
def fma(a: np.ndarray, b: Any, c: Any) -> np.ndarray:
    """`a * b + c`, rounded once to the type of `a`."""
    a, b, c = np.broadcast_arrays(a, np.asarray(b, a.dtype), np.asarray(c, a.dtype))
    if a.dtype == np.float64:
        return np.vectorize(_exact_fma, "d")(a, b, c)
    # A float64 holds the product. Rounding its sum again can mislead only if the sum fell on a tie.
    product = a.astype(np.float64) * b
    total = np.array(product + c)
    near_a_tie = np.nextafter(total, -np.inf).astype(a.dtype) != np.nextafter(total, np.inf).astype(a.dtype)
    on_a_tie = near_a_tie & (total.view(np.int64) % 2 == 0)  # its two neighbours are odd
    for place in map(tuple, np.argwhere(on_a_tie & np.isfinite(total))):
        lost = math.fsum([product[place], c[place], -total[place]])
        if lost:
            total[place] = math.nextafter(total[place], math.copysign(math.inf, lost))
    return total.astype(a.dtype)


def _exact_fma(a: float, b: float, c: float) -> float:
    if not (math.isfinite(a) and math.isfinite(b)):
        return a * b + c
    if not math.isfinite(c):
        return c
    exact = Fraction(a) * Fraction(b) + Fraction(c)
    if exact == 0:
        return a * b + c  # which has the right sign
    if abs(exact) >= 2**1024 - 2**970:
        return math.inf if exact > 0 else -math.inf
    return float(exact)


def polynomial(x: np.ndarray, coefficients: Sequence[float]) -> np.ndarray:
    """From the highest power down."""
    total = np.full_like(x, coefficients[0])
    for coefficient in coefficients[1:]:
        total = fma(total, x, coefficient)
    return total


def far(x: np.ndarray) -> int:
    return 120 if x.dtype == np.float32 else 800


def split_exp(x: np.ndarray, extra: Any = 0) -> tuple[np.ndarray, np.ndarray]:
    """f and k, where exp(x + extra) = 2^k (1 + f)."""
    degree, cut, rest = {
        4: (8, 0.693145751953125, 1.4286068203094173e-06),
        8: (14, 0.6931471803691238, 1.9082149292705877e-10),
    }[x.itemsize]
    k = np.rint(x * math.log2(math.e)) + 0
    high, low = fma(k, -cut, x), fma(k, -rest, extra)
    r = high + low
    return high + fma(r * r, polynomial(r, [1 / math.factorial(n) for n in range(degree, 1, -1)]), low), k


def scaled(value: np.ndarray, k: np.ndarray) -> np.ndarray:
    first = np.rint(k / 2)
    return np.ldexp(np.ldexp(value, np.nan_to_num(first).astype(int)), np.nan_to_num(k - first).astype(int))


def decay(x: np.ndarray) -> np.ndarray:
    f, k = split_exp(np.maximum(x, -far(x)))
    return scaled(1 + f, k)
