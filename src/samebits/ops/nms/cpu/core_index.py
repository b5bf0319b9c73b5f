"""Finds the boxes of a block whose cores meet a given one, a cache line of bits at a time.

For each of a core's eight ends and each cell, a bit set has the boxes that stop short of that cell on that
side. A query asks with the cells of its opposite ends, and a box that it meets is in none of those sets.
"""

import math
from typing import Any

import numpy as np

from samebits.ops.box_iou.cpu.box_table import new_rows
from samebits.ops.nms.cpu.cells import CELLS, cells_of, narrowed, new_cuts, within
from samebits.ops.nms.cpu.cores import AXES, can_overlap, core_of
from samebits.ops.nms.cpu.leaves import hulls_in, place_of, slot_of
from samebits.runtime.cpu import bit_sets, integer_lanes, lane_tuples, memory, simd
from samebits.runtime.cpu.jit import helper, inlined
from samebits.runtime.cpu.simd import WIDTH

_LINE = 64
GROUP = 8 * _LINE  # columns that have a line of each set, and whose lines lie together

_SAMPLES = 32
_OCTAVE = 2.0**23
_SETS = (CELLS, CELLS, 16, 4) * 2  # of each end
_FIRST_SETS = tuple(sum(_SETS[:end]) for end in range(2 * AXES))
_GROUP_BYTES = (sum(_SETS) + 1) * _LINE  # odd lines spread over the cache


@inlined
def new_index(size: int, block: int) -> tuple[np.ndarray, np.ndarray]:
    """Room for the cells of every column, and for a block's sets."""
    sets = new_rows(1, (min(size, block) + GROUP - 1) // GROUP * _GROUP_BYTES // 8, 0)[0]
    return np.empty(((size + 63) // 64, 2 * AXES, 64), np.int8), sets


@inlined
def _logarithm(sizes: Any) -> Any:
    """Near enough, in units of `_OCTAVE`. A greater size never has a lesser one."""
    return narrowed(integer_lanes.sortable(narrowed(sizes)))


@helper
def sampled_cuts(leaves: np.ndarray, start: int, stop: int, test: tuple[int, float]) -> Any:
    """Those of the places, and for each size its least logarithm and the cells for each unit of that."""
    samples, slots = np.empty((AXES, _SAMPLES), leaves.dtype), np.empty((1, _SAMPLES), np.int32)
    for number in range(_SAMPLES):
        slots[0, number] = slot_of(leaves, start + (stop - 1 - start) * number // (_SAMPLES - 1))
    for first in range(0, _SAMPLES, WIDTH):
        box = lane_tuples.gathered(hulls_in(leaves, 0), place_of(leaves), simd.load(slots, 0, first))
        core = core_of(box, test)
        for axis, values in enumerate(
            (core[0] * 0.5 + core[4] * 0.5, core[1] * 0.5 + core[5] * 0.5, core[6], core[7])
        ):
            values = values if axis < 2 else simd.convert(_logarithm(values), values)
            simd.store(samples, axis, first, simd.nan_unless(can_overlap(box, test[0]), values))
    scales = np.empty((2, 2), np.float32)
    for axis in range(2, AXES):
        least, most = math.inf, -math.inf
        for sample in samples[axis]:
            least, most = min(least, sample), max(most, sample)
        scales[axis - 2, 0], scales[axis - 2, 1] = least - _OCTAVE, _SETS[axis] / (most - least + 2 * _OCTAVE)
    return new_cuts(samples[:2]), scales


@helper
def note_cells(
    cells: np.ndarray, cuts: Any, leaves: np.ndarray, start: int, stop: int, test: tuple[int, float]
) -> None:
    places, sizes = cuts
    for column in range(start, stop, WIDTH):
        own = np.intp(cells.ctypes.data) + (column >> 6) * 2 * AXES * 64 + (column & 63)
        for end, values in enumerate(core_of(hulls_in(leaves, column >> 3), test)):
            axis = end % AXES
            if axis < 2:
                found = cells_of(places, axis, values)
            else:
                found = within((_logarithm(values) - sizes[axis - 2, 0]) * sizes[axis - 2, 1], _SETS[end])
            memory.write(own + end * 64, simd.convert(found, memory.zeros(np.int8(0), WIDTH)))


@helper
def fill_sets(index: Any, start: int, stop: int) -> None:
    """A set is named by the cell of the opposite end that asks for it."""
    (cells, sets), lanes = index, memory.zeros(np.int8(0), 64)
    for word in range((stop - start + 63) // 64):
        own = np.intp(cells.ctypes.data) + (start // 64 + word) * 2 * AXES * 64
        target = np.intp(sets.ctypes.data) + (word >> 3) * _GROUP_BYTES + (word & 7) * 8
        for axis in range(AXES):
            lows, highs = memory.read(lanes, own + axis * 64), memory.read(lanes, own + (axis + AXES) * 64)
            bound = lanes
            for cell in range(_SETS[axis]):
                is_past, is_short = integer_lanes.less(bound, lows), integer_lanes.less(highs, bound)
                memory.write(target + (_FIRST_SETS[axis] + cell) * _LINE, bit_sets.bits_of(is_past))
                memory.write(target + (_FIRST_SETS[axis + AXES] + cell) * _LINE, bit_sets.bits_of(is_short))
                bound = integer_lanes.add(bound, simd.convert(1, lanes))


@inlined
def _line_for(cells: Any, end: int) -> int:
    return (_FIRST_SETS[end] + memory.read(np.uint8(0), cells + (end ^ AXES) * 64)) * _LINE


@inlined
def list_near(index: Any, column: int, block: tuple[int, int], among: Any, near: np.ndarray) -> int:
    """Note the leaves in which a box of both sets of `among` may meet it. Returns their number.

    Each row of `near` has a bit for each of 64 leaves, and the number of the first.
    """
    (cells, sets), (start, stop), lanes = index, block, memory.zeros(np.int8(0), _LINE)
    own = np.intp(cells.ctypes.data) + (column >> 6) * 2 * AXES * 64 + (column & 63)
    lines: Any = _line_for(own, 0), _line_for(own, 1), _line_for(own, 2), _line_for(own, 3)
    lines += _line_for(own, 4), _line_for(own, 5), _line_for(own, 6), _line_for(own, 7)
    first, row, count = max(column & -GROUP, start), np.uint64(0), 0
    group = np.intp(sets.ctypes.data) + ((first - start) >> 9) * _GROUP_BYTES
    for leaf in range(first >> 3, (stop + 7) >> 3, _LINE):
        apart = lanes
        for line in lines:
            apart = apart | memory.read(lanes, group + line)
        bits = memory.read(lanes, among[0] + leaf) & memory.read(lanes, among[1] + leaf)
        near[row, 0], near[row, 1] = found, _ = bit_sets.bits_of(bit_sets.without(bits, apart)), leaf
        row, count, group = row + np.uint64(found != 0), count + bit_sets.size_of(found), group + _GROUP_BYTES
    return count


@inlined
def first_near(near: np.ndarray) -> Any:
    """A cursor for `next_near`: the address of a row, and its bits that are left."""
    return np.intp(near.ctypes.data), near[0, 0]


@inlined
def next_near(cursor: Any) -> Any:
    """A leaf, and the cursor after it. With no branch, since a loop for each row would be mispredicted."""
    row, bits = cursor
    leaf, following = memory.read(0, row + 8) + bit_sets.first_of(bits), memory.read(0, row + 16)
    bits &= bits - 1
    is_over = -np.int64(bits == 0)
    return leaf, (row + (is_over & 16), bits | following & is_over)
