"""Rotated boxes laid out for SIMD: a row for each of the 15 numbers of `formulas.rotated_iou`.

Kernels take a format as `(is_centred, has_corners)`. The latter is None for rectangles, so that the far
longer code of quadrilaterals is not compiled.
"""

from typing import Any

import numpy as np

from samebits.formulas import quadrilaterals, rectangles
from samebits.runtime.cpu import lane_tuples, memory
from samebits.runtime.cpu.formulas import compiled
from samebits.runtime.cpu.jit import helper, inlined
from samebits.runtime.cpu.simd import WIDTH

FORMATS = {"cxcywhr": (1.0, None), "xywhr": (0.0, None), "xyxyxyxy": (0.0, True)}
ROWS = 15

_make_rectangle, _make_quadrilateral = map(
    compiled, (rectangles.make_rectangle, quadrilaterals.make_quadrilateral)
)
_of_rectangles, _of_quadrilaterals = map(
    compiled, (rectangles.rectangles_intersection, quadrilaterals.quadrilaterals_intersection)
)


@inlined
def place_of(table: np.ndarray) -> Any:
    """As `lane_tuples` takes a table."""
    return np.intp(table.ctypes.data), table.strides[0]


@inlined
def empty_boxes() -> Any:
    zeros = memory.zeros(0.0, WIDTH)
    five = zeros, zeros, zeros, zeros, zeros
    return five + five + five


@inlined
def made(numbers: Any, is_centred: float, has_corners: bool | None) -> Any:
    """From eight registers, which start with the given numbers."""
    if has_corners is None:
        return _make_rectangle(numbers[:5], is_centred)
    return _make_quadrilateral(numbers)


@helper
def make_boxes(table: np.ndarray, count: int, is_centred: float, has_corners: bool | None) -> None:
    """From `count` columns that start with the given numbers. A register of empty boxes follows them."""
    place = place_of(table)
    lane_tuples.write(empty_boxes(), place, count)
    for column in range(0, count, WIDTH):
        numbers = lane_tuples.read(empty_boxes()[:8], place, column)
        lane_tuples.write(made(numbers, is_centred, has_corners), place, column)


@inlined
def intersection(a: Any, b: Any, has_corners: bool | None) -> Any:
    if has_corners is None:
        return _of_rectangles(a, b)
    return _of_quadrilaterals(a, b)
