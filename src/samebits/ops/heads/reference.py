"""`exp`, `sigmoid` and clipping by the book."""

import math

import numpy as np

_LN2_HIGH, _LN2_LOW = float.fromhex("0x1.62e42feep-1"), float.fromhex("0x1.a39ef35793c76p-33")
_LOG2_E = float.fromhex("0x1.71547652b82fep+0")


@np.errstate(all="ignore")
def exp(values: np.ndarray) -> np.ndarray:
    x = np.clip(values.astype(np.float64), -746, 710)
    k = np.rint(x * _LOG2_E)
    high, low = x - k * _LN2_HIGH, k * _LN2_LOW
    r, p = high - low, np.full_like(x, 1 / math.factorial(13))
    for n in range(12, 1, -1):
        p = r * p + 1 / math.factorial(n)
    return np.ldexp((high + (r * r * p - low)) + 1, np.nan_to_num(k).astype(np.int32)).astype(values.dtype)


@np.errstate(all="ignore")
def sigmoid(values: np.ndarray) -> np.ndarray:
    return (1 / (1 + exp(-values.astype(np.float64)))).astype(values.dtype)


def one_nan(values: np.ndarray) -> np.ndarray:
    return np.where(np.isnan(values), np.nan, values).astype(values.dtype)


def clipped(corners: np.ndarray, upper: np.ndarray) -> np.ndarray:
    corners = np.where(corners > upper, upper, corners)
    return np.where(corners < 0, 0, corners)
