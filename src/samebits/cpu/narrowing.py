"""Rounds a result once, from the type of the arithmetic to the caller's."""

import numpy as np


@np.errstate(all="ignore")
def narrow(values: np.ndarray, dtype: str) -> np.ndarray:
    """NumPy has no bfloat16, so that comes back as its bits, in int16. The only NaN is the quiet one."""
    if dtype != "bfloat16":
        return values.astype(dtype)
    nearest = values.astype(np.float32, copy=False)
    bits = nearest.view(np.uint32)
    if values.dtype == np.float64:  # rounding to odd on the way makes the two roundings act as one
        bits = (bits - (np.abs(nearest) > np.abs(values))) | ((nearest != values) & ~np.isnan(values))
    return ((bits + (0x7FFF + (bits >> 16 & 1))) >> 16).astype(np.int16)
