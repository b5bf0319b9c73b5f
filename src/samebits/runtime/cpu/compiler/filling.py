"""NumPy's functions that fill a new array, as kernels' own code."""

from typing import Any

import numpy as np


def full(shape: Any, value: Any, dtype: Any = None) -> np.ndarray:
    array = np.empty(shape, type(value) if dtype is None else dtype)
    items = array.reshape(-1)
    for place in range(len(items)):
        items[place] = value
    return array


def zeros(shape: Any, dtype: Any = np.float64) -> np.ndarray:
    return full(shape, 0, dtype)


def arange(count: int) -> np.ndarray:
    array = np.empty(count, np.int64)
    for place in range(count):
        array[place] = place
    return array


def copy(vector: np.ndarray) -> np.ndarray:
    array = np.empty(len(vector), vector.dtype)
    for place in range(len(vector)):
        array[place] = vector[place]
    return array
