"""Which boxes of a table a kept box suppresses, inside kernels."""

import math
from typing import Any

import numpy as np

from samebits.ops.box_iou.cpu.box_table import AREA, get_lanes
from samebits.ops.nms import formulas
from samebits.ops.nms.formulas import IOS, IOU
from samebits.runtime.cpu import simd
from samebits.runtime.cpu.formulas import compiled
from samebits.runtime.cpu.jit import inlined

SUPPRESSED = -math.inf  # stands in for the area, which no box has negative

_by_iou, _by_ios, _by_pixels = map(
    compiled, (formulas.suppresses, formulas.suppresses_by_ios, formulas.suppresses_by_pixels)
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
