"""The four float formats, by name. NumPy has no bfloat16, so float32 arrays hold its values."""

import numpy as np

# Significant bits, and the exponent of the least normal number.
_FORMATS = {"float16": (11, -14), "bfloat16": (8, -126), "float32": (24, -126), "float64": (53, -1022)}
FLOAT16_MAX = 65504.0


def precision(dtype: str) -> int:
    return _FORMATS[dtype][0]


def is_16_bit(dtype: str) -> bool:
    return dtype in ("float16", "bfloat16")


def roundoff(dtype: str) -> float:
    """The largest relative error of one rounding."""
    return 2.0 ** -precision(dtype)


def spacing(values: np.ndarray, dtype: str) -> np.ndarray:
    """A unit in the last place at each finite value, as float64."""
    bits, least = _FORMATS[dtype]
    exponents = np.where(values == 0, least, np.frexp(values.astype(np.float64))[1] - 1)
    return np.ldexp(1.0, np.maximum(exponents, least) + 1 - bits)


@np.errstate(all="ignore")
def rounded(values: np.ndarray, dtype: str) -> np.ndarray:
    if dtype != "bfloat16":
        return values.astype(dtype)
    unit = spacing(values, dtype)
    return np.asarray(np.rint(values / unit) * unit, np.float32)


def ulps_between(first: np.ndarray, second: np.ndarray, dtype: str) -> np.ndarray:
    """How many floats apart, as uint64. The two zeros are 0 apart. Meaningless for NaN."""
    one, other = (np.abs(each).view(f"u{each.itemsize}").astype(np.uint64) for each in (first, second))
    apart = np.where(
        np.signbit(first) == np.signbit(second), np.maximum(one, other) - np.minimum(one, other), one + other
    )
    return apart >> 16 if dtype == "bfloat16" else apart


def largest_finite(values: np.ndarray) -> float:
    magnitudes = np.abs(values.astype(np.float64))
    return float(magnitudes.max(initial=0, where=np.isfinite(magnitudes)))
