"""Boxes laid out for SIMD: five rows (x1, y1, x2, y2, area) and a column per box."""

import math
from typing import Any

import numpy as np

from samebits.cpu import simd
from samebits.cpu.formulas import iou
from samebits.cpu.jit import helper, inlined
from samebits.formulas.iou import IOS, IOU

AREA = 4
SPARE_COLUMNS = 16  # with room for the widest lanes at the last box, no loop needs a scalar tail
SUPPRESSED = -math.inf  # stands in for the area, which no box has negative

_by_iou, _by_ios, _by_pixels = iou.suppresses, iou.suppresses_by_ios, iou.suppresses_by_pixels


@helper
def new_rows(rows: int, capacity: int, like: Any) -> np.ndarray:
    """Of the type of the number `like`. Each row starts a cache line, so that wide loads split none."""
    width = (capacity + 2 * SPARE_COLUMNS - 1) & -SPARE_COLUMNS
    flat = np.empty(rows * width + SPARE_COLUMNS, type(like))
    start = (-np.intp(flat.ctypes.data) & 63) // flat.itemsize
    return flat[start : start + rows * width].reshape(rows, width)


@inlined
def end_table(table: np.ndarray, count: int) -> None:
    """Follow the first `count` boxes with a register of boxes that overlap nothing."""
    for column in range(count, count + simd.WIDTH):
        put_box(table, column, (0.0, 0.0, 0.0, 0.0, math.nan))


@inlined
def put_box(table: np.ndarray, column: int, box: Any) -> None:
    table[0, column], table[1, column], table[2, column], table[3, column], table[AREA, column] = box


@inlined
def get_box(table: np.ndarray, column: int) -> Any:
    return table[0, column], table[1, column], table[2, column], table[3, column], table[AREA, column]


@inlined
def get_lanes(table: np.ndarray, column: int) -> Any:
    return (
        simd.load(table, 0, column),
        simd.load(table, 1, column),
        simd.load(table, 2, column),
        simd.load(table, 3, column),
        simd.load(table, AREA, column),
    )


@inlined
def suppresses(box: Any, others: Any, test: tuple[int, float]) -> Any:
    metric, threshold = test
    if metric == IOU:
        return _by_iou(box, others, threshold)
    return _by_ios(box, others, threshold) if metric == IOS else _by_pixels(box, others, threshold)


@inlined
def suppress_run(table: np.ndarray, start: int, stop: int, box: Any, test: tuple[int, float]) -> None:
    """Mark the boxes in columns `start` to `stop` that `box` suppresses, and up to a register beyond."""
    for column in range(start, stop, simd.WIDTH):
        others = get_lanes(table, column)
        # Adding 0 changes no area. It keeps LLVM from making a masked store, which doubles the time on AMD.
        area = simd.where(suppresses(box, others, test), SUPPRESSED, others[AREA] + 0.0)
        simd.store(table, AREA, column, area)
