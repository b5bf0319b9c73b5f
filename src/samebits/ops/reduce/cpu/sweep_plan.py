"""Lays a `reduce` out for the CPU, so that neighbouring lanes read neighbouring memory."""

from typing import NamedTuple

import numpy as np

from samebits.ops.reduce.cpu.accumulators import Accumulator, accumulator_for
from samebits.ops.reduce.params import Method

STRIP = 4096  # columns at a time, so that their lanes' states stay in the cache
PITCH = 8 * (STRIP + 72)  # of a table, with room for lanes that run over, and out of one cache set
MIN_DEPTH = 3  # lanes that share a line must take this many values each to pay for their joining
MAX_OUTPUTS_IN_PARTS = 16_384  # one thread joins them all
FEW_OUTPUTS = 512  # whose totals stay in the first-level cache
MIN_PART = 64  # of a line: as many values as there can be lanes or folds
BYTES_PER_TASK = 400_000
BYTES_PER_OUTPUT = 100  # rounding one takes as long as reading these

Lines = tuple[int, int, int, int, int, int]
"""Matrices, length and channels, then their strides in bytes. Outputs count channels fastest."""


class Route(NamedTuple):
    accumulator: Accumulator
    lines: Lines
    swapped: bool  # its matrices are the caller's channels
    along: bool  # lanes run along a line. Otherwise across the channels
    folds: int  # this many rows of a narrow matrix are read as one


class Shares(NamedTuple):
    """A task takes some outputs, or else a part of the line of every output."""

    together: int  # outputs
    at_once: int
    parts: int
    strip: int
    pitch: int  # between the members of the totals, in bytes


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
    return Route(accumulator, lines, swapped, along, folds)


def shares_of(route: Route, threads: int) -> Shares:
    """They split neither lanes nor a folded matrix."""
    matrices, length, channels = route.lines[:3]
    outputs, size = matrices * channels, route.accumulator.dtype.itemsize
    tasks = threads * -(-outputs * (length * size + BYTES_PER_OUTPUT) // (BYTES_PER_TASK * threads))
    few = (outputs if route.along else matrices) < 8 * threads and outputs <= MAX_OUTPUTS_IN_PARTS
    if threads > 1 and few and length >= threads * MIN_PART:
        parts = min(tasks, length // MIN_PART, threads * max(length // (16 * MIN_PART), 1), 8 * threads)
        return Shares(outputs, outputs, parts, STRIP, _pitch_for(outputs))
    group = channels if route.folds > 1 else 1 if route.along else route.accumulator.lanes
    at_once = FEW_OUTPUTS if route.along or length <= 8 else STRIP
    together = -(-outputs // tasks)
    if not route.along:  # narrow strips would be read slowly
        together = max(together, min(at_once, -(-outputs // threads)))
    together, at_once = (-(-each // group) * group for each in (together, at_once))
    return Shares(together, at_once, 1, STRIP, _pitch_for(at_once))


def _pitch_for(outputs: int) -> int:
    return 64 * (outputs // 8 + 1 | 1)


def _continues(outer: tuple[int, int], inner: tuple[int, int]) -> bool:
    """Whether two axes, each a size and a stride, can be walked as one."""
    return 1 in (outer[0], inner[0]) or outer[1] == inner[0] * inner[1]


def _suits_lanes(axis: tuple[int, int], lanes: int) -> tuple[int, int]:
    return min(axis[0], lanes), -abs(axis[1]) if axis[0] > 1 else 0
