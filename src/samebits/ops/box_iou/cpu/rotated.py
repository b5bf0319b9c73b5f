"""The overlaps of rotated boxes on the CPU. Only pairs whose hulls meet are listed, and worked out."""

import numpy as np

from samebits.formulas import iou
from samebits.ops.box_iou.cpu.box_table import get_box, new_rows
from samebits.ops.box_iou.cpu.hull_index import list_near, new_indices
from samebits.ops.box_iou.cpu.rotated_table import (
    FORMATS,
    ROWS,
    empty_boxes,
    intersection,
    make_boxes,
    place_of,
)
from samebits.ops.box_iou.params import IouParams
from samebits.runtime.cpu import lane_tuples, memory, simd, threads
from samebits.runtime.cpu.formulas import compiled
from samebits.runtime.cpu.jit import kernel
from samebits.runtime.cpu.simd import WIDTH

PAIRS_PER_THREAD = 50_000
BAND = 16_384  # columns whose boxes and index stay in the cache while the rows go by

_overlap = compiled(iou.overlap)


def fill(
    rows: np.ndarray, boxes1: np.ndarray, boxes2: np.ndarray, crowds: np.ndarray, params: IouParams
) -> None:
    """`rows` is all 0, and has the result's matrices one below the other. The boxes have a set for each."""
    (is_centred, has_corners), height = FORMATS[params.fmt], boxes1.shape[1]
    first, second = (
        _new_table(each.reshape(-1, each.shape[2]), is_centred, has_corners) for each in (boxes1, boxes2)
    )
    cuts, sets = new_indices(second, len(boxes2), rows.shape[1], BAND, height)
    threads.parallel_for(
        lambda start, stop: _fill_rows(
            first, second, cuts, sets, has_corners, params.by_smaller, crowds, height, BAND, start, stop, rows
        ),
        len(rows),
        1 + PAIRS_PER_THREAD // rows.shape[1],
    )


@kernel
def _new_table(boxes: np.ndarray, is_centred: float, has_corners: bool | None) -> np.ndarray:
    table = new_rows(ROWS, len(boxes), 0.0)
    for column in range(len(boxes)):
        for row in range(boxes.shape[1]):
            table[row, column] = boxes[column, row]
    make_boxes(table, len(boxes), is_centred, has_corners)
    return table


@kernel
def _fill_rows(
    first: np.ndarray,
    second: np.ndarray,
    cuts: np.ndarray,
    sets: np.ndarray,
    has_corners: bool | None,
    by_smaller: bool,
    crowds: np.ndarray,
    height: int,
    band: int,
    start: int,
    stop: int,
    rows: np.ndarray,
) -> None:
    """Fill `rows[start:stop]`. The tables and `crowds` have each matrix's boxes, one set after another."""
    width, values = rows.shape[1], np.empty((1, WIDTH))
    near = np.empty(min(band, width) + WIDTH, np.int64)
    whole, listing = memory.zeros(near[0], WIDTH), (np.intp(near.ctypes.data), np.intp(0))
    for matrix in range(start // height, (stop - 1) // height + 1):
        for part, left in enumerate(range(0, width, band)):
            offset, own_cuts, own_sets = matrix * width, cuts[matrix, part], sets[matrix, part]
            for row in range(max(start, matrix * height), min(stop, (matrix + 1) * height)):
                count = list_near(own_cuts, own_sets, second, offset + left, get_box(first, row)[:4], near)
                if count == 0:
                    continue
                for spare in range(count, count + WIDTH):
                    near[spare] = near[count - 1]
                box = lane_tuples.gathered(empty_boxes(), place_of(first), simd.convert(row, whole))
                for place in range(0, count, WIDTH):
                    columns = lane_tuples.read((whole,), listing, place)[0]
                    if place + WIDTH <= count and near[place + WIDTH - 1] - near[place] < WIDTH:
                        others = lane_tuples.read(box, place_of(second), near[place])
                    else:
                        others = lane_tuples.gathered(box, place_of(second), columns)
                    is_crowd = lane_tuples.gathered(box[:1], place_of(crowds), columns)[0] > 0.0
                    part = intersection(box, others, has_corners)
                    simd.store(values, 0, 0, _overlap(box, others, part, by_smaller, is_crowd))
                    for lane in range(WIDTH):
                        rows[row, np.uint64(near[place + lane] - offset)] = values[0, lane]
