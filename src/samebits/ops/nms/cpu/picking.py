"""Greedy NMS with no sort: one pass drops what the last kept box suppresses, and finds the best box left.

A pass costs a fraction of a nanosecond for each box, and sorting and indexing cost hundreds of times that.
So this goes on for as long as passes drop enough: with a few thousand boxes, usually to the end.

Beside the table of boxes lies one of int32 *tags*, with a row of keys and a row of the boxes' own rows.
"""

from typing import Any

import numpy as np

from samebits.formulas import iou
from samebits.ops.box_iou.cpu.box_table import SPARE_COLUMNS, get_box, get_lanes, new_rows
from samebits.ops.nms import formulas
from samebits.ops.nms.cpu.pairs import suppresses
from samebits.ops.nms.formulas import PIXEL_IOU
from samebits.runtime.cpu import integer_lanes, lane_tuples, memory, simd
from samebits.runtime.cpu.formulas import compiled
from samebits.runtime.cpu.jit import helper, inlined
from samebits.runtime.cpu.radix import ROW_BITS, ROW_MASK
from samebits.runtime.cpu.simd import WIDTH

KEY, ROW = 0, 1
GONE = np.int32(2**31 - 1)  # no box has this key

_LANES = SPARE_COLUMNS
_from_xyxy, _from_pixels = map(compiled, (iou.from_xyxy, formulas.from_pixels))


@inlined
def _lanes_of(table: np.ndarray) -> Any:
    """Where the table is, and lanes of its type."""
    return (np.intp(table.ctypes.data), table.strides[0]), memory.zeros(table[0, 0], _LANES)


@inlined
def _end_tags(tags: np.ndarray, size: int) -> None:
    place, like = _lanes_of(tags)
    lane_tuples.write((simd.convert(GONE, like),), place, size)


@helper
def new_tables(boxes: np.ndarray, words: np.ndarray, metric: int) -> tuple[np.ndarray, ...]:
    """The boxes and the tags of the engine's `words`, and room for the boxes again.

    The allocator keeps up to twice its largest block for the next call, and gives more back to the
    system. So this is one block, with two rows to spare.
    """
    both, tags = new_rows(12, len(words), boxes[0, 0]), new_rows(2, len(words), GONE)
    table = both[:5]
    for column in range(np.uint64(len(words))):  # unsigned indices spare Numba's test for negative ones
        word = words[column]
        row = np.uint64(word & ROW_MASK)
        x1, y1, x2, y2 = boxes[row, 0], boxes[row, 1], boxes[row, 2], boxes[row, 3]
        table[0, column], table[1, column], table[2, column], table[3, column] = x1, y1, x2, y2
        tags[KEY, column], tags[ROW, column] = word >> ROW_BITS, row
    _end_tags(tags, len(words))
    place, number = _lanes_of(table)
    zeros = number, number, number, number
    lane_tuples.write(zeros, place, len(words))  # whatever lay there might be slow to compute with
    for start in range(0, len(words), _LANES):
        corners = lane_tuples.read(zeros, place, start)
        lane_tuples.write(
            _from_pixels(*corners) if metric == PIXEL_IOU else _from_xyxy(*corners), place, start
        )
    return table, tags, both[5:10]


@inlined
def _one_pass(table: np.ndarray, tags: np.ndarray, size: int, box: Any, test: tuple[int, float]) -> Any:
    """Returns the first column with the least key, and how many boxes are left."""
    (boxes, number), (keys, whole) = _lanes_of(table), _lanes_of(tags)
    gone, columns = simd.convert(GONE, whole), simd.lane_numbers(whole)
    best, places, left = gone, columns, 0
    for column in range(0, size, _LANES):
        others = lane_tuples.read((number, number, number, number, number), boxes, column)
        key = lane_tuples.read((whole,), keys, column)[0]
        key = simd.maximum(key, simd.where(suppresses(box, others, test), gone, np.int32(-(2**31))))
        lane_tuples.write((key,), keys, column)
        places, best = simd.where(integer_lanes.less(key, best), columns, places), simd.minimum(key, best)
        left += integer_lanes.count(integer_lanes.less(key, gone))
        columns = integer_lanes.add(columns, simd.convert(_LANES, whole))
    is_worse = integer_lanes.less(simd.convert(integer_lanes.least(best), whole), best)
    return np.int64(integer_lanes.least(simd.where(is_worse, gone, places))), left


@inlined
def _close_up(table: np.ndarray, tags: np.ndarray, size: int) -> int:
    """Move the boxes that are left to the front, in order. Returns their number."""
    boxes, labels, whole, end = _lanes_of(table)[0], _lanes_of(tags)[0], memory.zeros(GONE, WIDTH), 0
    for column in range(0, size, WIDTH):
        box = get_lanes(table, column)
        tag = lane_tuples.read((whole, whole), labels, column)
        stays = integer_lanes.less(tag[KEY], simd.convert(GONE, whole))
        lane_tuples.write(lane_tuples.packed(box, stays), boxes, end)
        lane_tuples.write(lane_tuples.packed(tag, stays), labels, end)
        end += integer_lanes.count(stays)
    _end_tags(tags, end)
    return end


@helper
def pick(
    table: np.ndarray,
    tags: np.ndarray,
    size: int,
    kept: np.ndarray,
    limit: int,
    test: tuple[int, float],
    budget: tuple[int, int],
) -> tuple[int, int]:
    """Write rows into `kept`. Returns their number, and that of the undecided boxes, which now come first.

    The budget is the passes allowed on trust, and the columns of a pass that each dropped box pays for.
    """
    (trusted, worth), count, left = budget, 0, size
    nan = simd.convert(np.nan, table[0, 0])
    box, credit, swept = (nan, nan, nan, nan, nan), trusted * size, 0  # that box suppresses nothing
    while True:
        before = left
        column, left = _one_pass(table, tags, size, box, test)
        credit = min(credit + (before - left + 1) * worth - size, 4 * trusted * size)
        if left == 0 or credit <= 0:
            return count, _close_up(table, tags, size) if left else 0
        box, kept[count] = get_box(table, column), tags[ROW, column]
        tags[KEY, column], count, left = GONE, count + 1, left - 1
        if count == limit:
            return count, 0
        swept += size - left
        if swept > 2 * size + 64:  # closing up costs about two passes
            size, swept = _close_up(table, tags, size), 0
