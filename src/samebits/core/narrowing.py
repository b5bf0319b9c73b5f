"""Rounds a result once, from the type of the arithmetic to the caller's."""

from collections.abc import Callable

import numpy as np

BLOCK = 2**15  # keeps the temporaries small, and in the cache


@np.errstate(all="ignore")
def narrow(values: np.ndarray, dtype: str, new: Callable[..., np.ndarray] = np.empty) -> np.ndarray:
    """NumPy has no bfloat16, so that comes back as its bits, in int16. `new` allocates the result."""
    result = new(values.shape, np.int16 if dtype == "bfloat16" else dtype)
    if dtype != "bfloat16":
        result[...] = values
        return result
    source, target = values.ravel(), result.ravel()
    for start in range(0, len(source), BLOCK):
        target[start : start + BLOCK] = _bfloat16_bits(source[start : start + BLOCK])
    return result


def _bfloat16_bits(values: np.ndarray) -> np.ndarray:
    """The kernels make only the quiet NaN, which needs no care here."""
    nearest = values.astype(np.float32, copy=False)
    bits = nearest.view(np.uint32)
    if values.dtype == np.float64:  # rounding to odd on the way makes the two roundings act as one
        bits = (bits - (np.abs(nearest) > np.abs(values))) | ((nearest != values) & ~np.isnan(values))
    return (bits + (0x7FFF + (bits >> 16 & 1))) >> 16
