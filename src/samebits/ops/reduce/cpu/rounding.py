"""Turns the totals of `reduce` into results. `parts` is (parts of each line, members of a total, outputs)."""

import math
from typing import Any

import numpy as np

from samebits.ops.reduce.formulas import totals
from samebits.runtime.cpu import lane_tuples, memory, simd
from samebits.runtime.cpu.formulas import compiled
from samebits.runtime.cpu.jit import inlined, kernel
from samebits.runtime.cpu.simd import WIDTH

_merge, _mean, _certify = map(compiled, (totals.merge, totals.mean, totals.certify))
_as_integer, _integer_mean, _saturated = map(
    compiled, (totals.as_integer, totals.integer_mean, totals.saturated)
)


@inlined
def _merged(parts: np.ndarray, output: int) -> tuple[float, float, float]:
    total = parts[0, 0, output], parts[0, 1, output], parts[0, 2, output]
    for part in range(1, len(parts)):
        total = _merge(total, (parts[part, 0, output], parts[part, 1, output], parts[part, 2, output]))
    return total


@inlined
def _merged_lanes(parts: np.ndarray, first: int) -> Any:
    address, like = np.int64(parts.ctypes.data), memory.zeros(0.0, WIDTH)
    part_stride, pitch, _ = parts.strides
    total = lane_tuples.read((like, like, like), (address, pitch), first)
    for part in range(1, len(parts)):
        total = _merge(total, lane_tuples.read(total, (address + part * part_stride, pitch), first))
    return total


@inlined
def _certified(total: Any, divisor: int, spacing: float, min_normal: float) -> Any:
    return _certify(_mean(total, np.float64(divisor)) if divisor > 1 else total, spacing, min_normal)


@kernel
def round_to_integers(parts: np.ndarray, values: np.ndarray, divisor: int, lowest: int, highest: int) -> None:
    for output in range(len(values)):
        total = _as_integer(_merged(parts, output))
        values[output] = _saturated(_integer_mean(total, divisor) if divisor > 1 else total, lowest, highest)


@kernel
def round_to_floats(
    parts: np.ndarray,
    values: np.ndarray,
    divisor: int,
    spacing: float,
    min_normal: float,
    may_overflow: bool,
) -> np.ndarray:
    """Returns the outputs that are left to the exact stage."""
    uncertified, count, row = np.empty(len(values), np.int64), 0, values.reshape(1, len(values))
    for first in range(0, len(values), WIDTH):
        if first + WIDTH <= len(values):
            lanes, sure = _certified(_merged_lanes(parts, first), divisor, spacing, min_normal)
            simd.store(row, 0, first, lanes)
            if simd.all_of(sure):
                continue
        for output in range(first, min(first + WIDTH, len(values))):
            total = _merged(parts, output)
            value, certain = _certified(total, divisor, spacing, min_normal)
            if not (may_overflow or abs(total[0]) < math.inf):  # then the source itself is not finite
                value, certain = total[0], True
            values[output], uncertified[count] = simd.one_nan(value), output
            count += not certain
    return uncertified[:count]


@np.errstate(all="ignore")
def choose_extremes(
    parts: np.ndarray, values: np.ndarray, source: np.dtype, maximum: bool, limits: tuple[int, int] | None
) -> None:
    lowest, highest = parts[0] if len(parts) == 1 else (parts[:, 0].min(0), parts[:, 1].max(0))
    if source.kind != "f":
        values[...] = highest if maximum else lowest
        if limits:
            values.clip(*limits, out=values)
        return
    ends = [
        np.where(keys < 0, keys ^ np.iinfo(keys.dtype).max, keys).view(source) for keys in (lowest, highest)
    ]
    values[...] = np.where(np.isnan(ends[0]) | np.isnan(ends[1]), math.nan, ends[maximum])
