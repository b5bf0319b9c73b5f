"""The steps that the references of layers share."""

import math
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
    on_a_tie = np.nextafter(total, -np.inf).astype(a.dtype) != np.nextafter(total, np.inf).astype(a.dtype)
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
