"""Rounds a result once, from the type of the arithmetic to the caller's. Also widens bfloat16."""

from collections.abc import Callable
from typing import Any

import numpy as np

BLOCK = 2**15  # keeps the temporaries small, and in the cache
MIN_VALUES_IN_LANES = 2**13  # of 16-bit floats. For fewer, a kernel is not worth loading

convert_in_lanes: Any = None
"""`convert` of `runtime.cpu.conversion`. That lies above this module, so `samebits` sets this."""


@np.errstate(all="ignore")
def narrow(values: np.ndarray, dtype: str, new: Callable[..., np.ndarray] = np.empty) -> np.ndarray:
    """NumPy has no bfloat16, so that comes back as its bits, in int16. `new` allocates the result."""
    result = new(values.shape, np.int16 if dtype == "bfloat16" else dtype)
    is_large = values.size >= MIN_VALUES_IN_LANES
    if is_large and result.itemsize == 2 and values.dtype == np.float32 and convert_in_lanes(values, result):
        return result
    if dtype != "bfloat16":
        result[...] = values
        return result
    source, target = values.ravel(), result.ravel()
    for start in range(0, len(source), BLOCK):
        target[start : start + BLOCK] = _bfloat16_bits(source[start : start + BLOCK])
    return result


def widen_bfloat16(bits: np.ndarray) -> np.ndarray:
    """From int16. Repeats stay repeats, since the size has yet to be checked."""
    distinct = bits[(*[slice(None if stride else 1) for stride in bits.strides], ...)]
    values = np.empty_like(distinct, np.float32)
    if distinct.size < MIN_VALUES_IN_LANES or not convert_in_lanes(distinct, values):
        np.left_shift(distinct, 16, out=values.view(np.int32), dtype=np.int32)
    return values if values.shape == bits.shape else np.broadcast_to(values, bits.shape)


def _bfloat16_bits(values: np.ndarray) -> np.ndarray:
    """The kernels make only the quiet NaN, which needs no care here."""
    nearest = values.astype(np.float32, copy=False)
    bits = nearest.view(np.uint32)
    if values.dtype == np.float64:  # rounding to odd on the way makes the two roundings act as one
        bits = (bits - (np.abs(nearest) > np.abs(values))) | ((nearest != values) & ~np.isnan(values))
    return (bits + (0x7FFF + (bits >> 16 & 1))) >> 16
