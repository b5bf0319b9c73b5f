"""`reduce` by the book, in exact fractions."""

import math
from fractions import Fraction
from typing import Any

import numpy as np

# Bits, and the exponents of the least normal number and of the first that overflows.
_FORMATS = {
    "float16": (11, -14, 16),
    "bfloat16": (8, -126, 128),
    "float32": (24, -126, 128),
    "float64": (53, -1022, 1024),
}


def reduce(src: np.ndarray, dim: int, op: str = "sum", dtype: str | None = None) -> np.ndarray:
    """NumPy has no bfloat16, so that comes back as the float32 of the same value."""
    dtype = dtype or ("int64" if src.dtype.kind != "f" and op.startswith("sum") else src.dtype.name)
    lines = np.moveaxis(src, dim, -1)
    result = np.empty(lines.shape[:-1], "float32" if dtype == "bfloat16" else dtype)
    for place in np.ndindex(result.shape):
        result[place] = _rounded(_exact(lines[place].tolist(), op), dtype)
    return np.expand_dims(result, dim)


def _exact(values: list[Any], op: str) -> Fraction | float:
    """A float only for NaN, an infinity or a zero that keeps its sign."""
    if any(map(math.isnan, values)):
        return math.nan
    if op in ("min", "max"):
        best = (min if op == "min" else max)(values, key=lambda value: (value, math.copysign(1, value)))
        return Fraction(best) if 0 < abs(best) < math.inf else float(best)
    power = 2 if op == "sum2" else 1
    infinities = {value**power for value in values if math.isinf(value)}
    if infinities:
        return infinities.pop() if len(infinities) == 1 else math.nan
    total = sum((Fraction(value) ** power for value in values), Fraction(0))
    return total / len(values) if op == "avg" else total


def _rounded(value: Fraction | float, dtype: str) -> float:
    if dtype not in _FORMATS:
        return min(max(round(value), np.iinfo(dtype).min), np.iinfo(dtype).max)
    if isinstance(value, float) or value == 0:
        return float(value)
    (bits, least, overflow), size = _FORMATS[dtype], abs(value)
    exponent = size.numerator.bit_length() - size.denominator.bit_length()
    exponent -= size < Fraction(2) ** exponent
    unit = Fraction(2) ** (max(exponent, least) + 1 - bits)
    nearest = round(size / unit) * unit
    return (math.inf if nearest >= 2**overflow else float(nearest)) * (1 if value > 0 else -1)
