"""Boxes laid out for SIMD: five rows (x1, y1, x2, y2, area) and a column per box."""

import math
from typing import Any

import numpy as np

from samebits.runtime.cpu import simd
from samebits.runtime.cpu.jit import helper, inlined

AREA = 4
SPARE_COLUMNS = 16  # with room for the widest lanes at the last box, no loop needs a scalar tail


@helper
def new_rows(rows: int, capacity: int, like: Any) -> np.ndarray:
    """Of the type of the number `like`. Each row starts a cache line, so that vector loads split none."""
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
def get_box(table: np.ndarray, column: Any) -> Any:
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
