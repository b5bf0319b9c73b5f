"""Lays a `reduce` out for the CPU, so that neighbouring lanes read neighbouring memory."""

import functools
from typing import NamedTuple

import numpy as np

from samebits.ops.reduce.cpu.accumulators import Accumulator, accumulator_for
from samebits.ops.reduce.params import Method

STRIP = 4096  # columns at a time, so that their lanes' states stay in the cache
MIN_DEPTH = 3  # lanes that share a line must take this many values each to pay for their joining

Lines = tuple[int, int, int, int, int, int]
"""Matrices, length and channels, then their strides in bytes. Outputs count channels fastest."""


class Route(NamedTuple):
    accumulator: Accumulator
    lines: Lines
    swapped: bool  # its matrices are the caller's channels
    along: bool  # lanes run along a line. Otherwise across the channels
    folds: int  # this many rows of a narrow matrix are read as one
    strip: int


@functools.lru_cache(maxsize=256)
def route_for(
    shape: tuple[int, ...], strides: tuple[int, ...], dim: int, method: Method, squares: bool, dtype: np.dtype
) -> Route:
    accumulator, axes = accumulator_for(method, squares, dtype), [*zip(shape, strides, strict=True), (1, 0)]
    (length, stride), outer, inner, lanes = axes[dim], axes[1 - dim], axes[2], accumulator.lanes
    swapped = not _continues(outer, inner) and _continues(inner, outer)
    outer, inner = (inner, outer) if swapped else (outer, inner)
    if _continues(outer, inner):
        outer, inner = (1, 0), (outer[0] * inner[0], inner[1] if inner[0] > 1 else outer[1])

    folds = 1
    if 1 < inner[0] < 4 * lanes and stride == inner[0] * inner[1]:
        folds = 1 << max(min(lanes, STRIP // inner[0], length // MIN_DEPTH), 1).bit_length() - 1
    if folds * inner[0] < lanes:
        folds = 1
    if folds == 1 and _suits_lanes(outer, lanes) > _suits_lanes(inner, lanes):
        outer, inner, swapped = inner, outer, True
    along = folds == 1 and length >= MIN_DEPTH * lanes and (inner[0] == 1 or abs(stride) < abs(inner[1]))
    lines = outer[0], length, inner[0], outer[1], stride, inner[1]
    return Route(accumulator, lines, swapped, along, folds, min(STRIP, folds * inner[0]))


def _continues(outer: tuple[int, int], inner: tuple[int, int]) -> bool:
    """Whether two axes, each a size and a stride, can be walked as one."""
    return 1 in (outer[0], inner[0]) or outer[1] == inner[0] * inner[1]


def _suits_lanes(axis: tuple[int, int], lanes: int) -> tuple[int, int]:
    return min(axis[0], lanes), -abs(axis[1]) if axis[0] > 1 else 0
