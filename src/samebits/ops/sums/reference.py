"""Sums along axes by the book."""

import math
from typing import Any

import numpy as np

from samebits.ops.layers.reference import finished, widened
from samebits.ops.reduce.reference import reduce

PIECE = 256


def sum_over(input: np.ndarray, dim: Any = None, keepdim: bool = False) -> np.ndarray:
    return _totals(input, dim, keepdim, "sum")


def mean_over(input: np.ndarray, dim: Any = None, keepdim: bool = False) -> np.ndarray:
    return _totals(input, dim, keepdim, "avg")


def _totals(input: np.ndarray, dim: Any, keepdim: bool, op: str) -> np.ndarray:
    axes = tuple(range(input.ndim) if dim is None or not np.size(dim) * input.ndim else np.ravel(dim))
    shape = np.zeros(input.shape).sum(axes, keepdims=keepdim).shape
    terms = math.prod(input.shape[axis] for axis in axes)
    if op == "avg" and not terms:
        return np.full(shape, np.nan, input.dtype)
    rows = np.moveaxis(input, axes, range(-len(axes), 0)).reshape(math.prod(shape), terms)
    return reduce(rows, 1, op).reshape(shape)


@np.errstate(all="ignore")
def cumsum(input: np.ndarray, dim: int) -> np.ndarray:
    terms = np.moveaxis(np.atleast_1d(input).astype(float), dim, 0)
    result, carry, running = np.empty_like(terms), 0.0, 0.0
    for place, term in enumerate(terms):
        if place % PIECE == 0:
            carry, running = carry + running, 0.0
        running = running + term
        result[place] = carry + running
    return finished(np.moveaxis(result, 0, dim).astype(widened(input).dtype), input.dtype).reshape(
        input.shape
    )
