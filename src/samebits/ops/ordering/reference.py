"""`topk` and `sort` by the book."""

import math
from typing import Any

import numpy as np


def sort(input: np.ndarray, dim: int = -1, descending: bool = False) -> tuple[np.ndarray, np.ndarray]:
    lines = np.moveaxis(np.atleast_1d(input), dim, -1)
    order = np.empty(lines.shape, np.int64)
    for place in np.ndindex(lines.shape[:-1]):
        keys = list(map(_key, lines[place].tolist()))
        order[place] = sorted(range(len(keys)), key=keys.__getitem__, reverse=descending)  # stable both ways
    values = np.take_along_axis(lines, order, -1)
    if values.dtype.kind == "f":
        values[np.isnan(values)] = np.nan
    return np.moveaxis(values, -1, dim).reshape(input.shape), np.moveaxis(order, -1, dim).reshape(input.shape)


def _key(value: Any) -> tuple[bool, Any]:
    return (True, 0) if math.isnan(value) else (False, value)


def topk(input: np.ndarray, k: int, dim: int = -1, largest: bool = True) -> tuple[np.ndarray, np.ndarray]:
    values, order = sort(input, dim, largest)
    return (values.take(range(k), dim), order.take(range(k), dim)) if input.ndim else (values, order)
