"""Greedy NMS with no sort: one pass drops what the last kept box suppresses, and finds the best box left.

A pass costs a fraction of a nanosecond for each box, and sorting and indexing cost hundreds of times that.
So this goes on for as long as passes drop enough: with a few thousand boxes, usually to the end.

Beside the table of boxes lies one of int32 *tags*, with a row of keys and a row of the boxes' own rows.
"""

from typing import Any

import numpy as np

from samebits.ops.box_iou.cpu.box_table import SPARE_COLUMNS, get_box, get_lanes, new_rows
from samebits.ops.nms.cpu.leaves import made_from
from samebits.ops.nms.cpu.pairs import suppresses
from samebits.ops.nms.formulas import IOU
from samebits.runtime.cpu import integer_lanes, lane_tuples, memory, simd
from samebits.runtime.cpu.jit import helper, inlined
from samebits.runtime.cpu.radix import ROW_BITS, ROW_MASK
from samebits.runtime.cpu.simd import WIDTH

KEY, ROW = 0, 1

# No score has a key from `_GONE` on. A box that is gone has the last, less the number of its pick.
_GONE, _LAST = np.int32(2**31 - 2**23 + 1), np.int32(2**31 - 1)

_LANES = SPARE_COLUMNS


@inlined
def _lanes_of(table: np.ndarray) -> Any:
    """Where the table is, and lanes of its type."""
    return (np.intp(table.ctypes.data), table.strides[0]), memory.zeros(table[0, 0], _LANES)


@inlined
def _end_tags(tags: np.ndarray, size: int) -> None:
    place, like = _lanes_of(tags)
    lane_tuples.write((simd.convert(_LAST, like),), place, size)


@inlined
def new_tables(boxes: np.ndarray, words: np.ndarray, metric: int) -> tuple[np.ndarray, ...]:
    """The boxes and the tags of the engine's `words`."""
    table, tags = new_rows(5, len(words), boxes[0, 0]), new_rows(2, len(words), _GONE)
    keys, rows = tags
    for column, word in enumerate(words):
        keys[column], rows[column] = word >> ROW_BITS, word & ROW_MASK
    _end_tags(tags, len(words))
    place, number = _lanes_of(table)
    # Whatever lay past the end might be slow to compute with.
    lane_tuples.write((number, number, number, number, number), place, len(words))
    for first in range(0, len(words), WIDTH):
        lane_tuples.write(made_from(boxes, words, first, None, metric), place, first)
    return table, tags


@inlined
def _one_pass(
    table: np.ndarray, tags: np.ndarray, size: int, box: Any, mark: Any, test: tuple[int, float]
) -> Any:
    """Returns the first column with the least key, and how many boxes are left."""
    boxes, keys, whole = _lanes_of(table)[0], _lanes_of(tags)[0], memory.zeros(_GONE, WIDTH)
    gone, box = simd.convert(_GONE, whole), lane_tuples.broadcast(box, WIDTH)
    # If LLVM knew this to be the least key, it would make a masked store, which doubles the time on AMD.
    least = simd.convert(~tags[KEY, np.uint64(size)], whole)
    best, places, left, columns = gone, whole, whole, simd.lane_numbers(whole)
    for column in range(0, (size + WIDTH - 1) & -WIDTH, WIDTH):
        others, key = lane_tuples.read(box, boxes, column), lane_tuples.read((whole,), keys, column)[0]
        key = simd.maximum(key, simd.where(suppresses(box, others, test), simd.convert(mark, whole), least))
        lane_tuples.write((key,), keys, column)
        places, best = simd.where(integer_lanes.less(key, best), columns, places), simd.minimum(key, best)
        left = integer_lanes.add(
            left, simd.where(integer_lanes.less(key, gone), simd.convert(1, whole), whole)
        )
        columns = integer_lanes.add(columns, simd.convert(WIDTH, whole))
    is_worse = integer_lanes.less(simd.convert(integer_lanes.least(best), whole), best)
    first = integer_lanes.least(simd.where(is_worse, gone, places))
    return np.int64(first), np.int64(integer_lanes.least(integer_lanes.sum_of(left)))


@inlined
def _close_up(table: np.ndarray, tags: np.ndarray, size: int) -> int:
    """Move the boxes that are left to the front, in order. Returns their number."""
    boxes, labels, whole, end = _lanes_of(table)[0], _lanes_of(tags)[0], memory.zeros(_GONE, WIDTH), 0
    for column in range(0, size, WIDTH):
        box = get_lanes(table, column)
        tag = lane_tuples.read((whole, whole), labels, column)
        stays = integer_lanes.less(tag[KEY], simd.convert(_GONE, whole))
        lane_tuples.write(lane_tuples.packed(box, stays), boxes, end)
        lane_tuples.write(lane_tuples.packed(tag, stays), labels, end)
        end += integer_lanes.count(stays)
    _end_tags(tags, end)
    return end


@inlined
def _note_owners(tags: np.ndarray, size: int, kept: np.ndarray, owners: np.ndarray) -> None:
    """A box that is left gets any, until it is gone too."""
    for column in range(np.uint64(size)):
        owners[np.uint32(tags[ROW, column])] = kept[np.uint64(min(_LAST - tags[KEY, column], len(kept) - 1))]


@helper
def pick(
    table: np.ndarray,
    tags: np.ndarray,
    size: int,
    kept: np.ndarray,
    limit: int,
    test: tuple[int, float],
    budget: tuple[int, int],
    owners: np.ndarray,
) -> tuple[int, int]:
    """Write rows into `kept`. Returns their number, and that of the undecided boxes, which now come first.

    The budget is the passes allowed on trust, and the columns of a pass that each dropped box pays for.
    """
    (trusted, worth), count, left = budget, 0, size
    nan = simd.convert(np.nan, table[0, 0])
    box, credit, swept = (nan, nan, nan, nan, nan), trusted * size, 0  # that box suppresses nothing
    mark = _LAST
    while True:
        before = left
        if test[0] == IOU:  # a loop of its own is much shorter
            column, left = _one_pass(table, tags, size, box, mark, (IOU, test[1]))
        else:
            column, left = _one_pass(table, tags, size, box, mark, test)
        credit = min(credit + (before - left + 1) * worth - size, 4 * trusted * size)
        is_over = left == 0 or credit <= 0
        if not is_over:
            box, kept[count] = get_box(table, column), tags[ROW, column]
            mark = np.int32(max(_LAST - count, _GONE))
            tags[KEY, column], count, left = mark, count + 1, left - 1
            if count == limit and not len(owners):
                return count, 0
            swept += size - left
        if is_over or swept > 2 * size + 64:  # closing up costs about two passes
            if len(owners) and count:
                _note_owners(tags, size, kept[:count], owners)
            size, swept = (_close_up(table, tags, size) if left else 0), 0
        if is_over:
            return count, size
