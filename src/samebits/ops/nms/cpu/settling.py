"""Greedy NMS of ranked boxes, a block at a time. A box meets only the leaves that `core_index` finds for it.

The boxes may be a part of a larger input. A *shared* one has rivals outside the part, so its fate stays
*open*, unless a box that is sure to be kept suppresses it. An open box suppresses none, but opens their
fates.
"""

import math
from typing import Any

import numpy as np

from samebits.ops.box_iou.cpu.box_table import AREA, new_rows
from samebits.ops.box_iou.cpu.rotated_table import empty_boxes
from samebits.ops.nms.cpu import core_index
from samebits.ops.nms.cpu.core_index import GROUP
from samebits.ops.nms.cpu.cores import can_overlap, core_of
from samebits.ops.nms.cpu.leaves import Rotation, hull_at, hulls_in, made_from, new_leaves, place_of, slot_of
from samebits.ops.nms.cpu.pairs import may_suppress, suppresses, suppresses_rotated
from samebits.ops.nms.formulas import IOU
from samebits.runtime.cpu import bit_sets, lane_tuples, memory, simd
from samebits.runtime.cpu.jit import helper, inlined
from samebits.runtime.cpu.simd import WIDTH

# Bit sets of the columns. A box is in doubt while a pair with it waits for the formula of rotated boxes.
STAYS, SURE, _WAITS, _IN_DOUBT = range(4)
UNCLAIMED = np.int32(2**31 - 1)

_PAIRS = 64


@inlined
def new_states(size: int) -> np.ndarray:
    """With no box shared. A caller removes those from `SURE`."""
    states = new_rows(4, (size + GROUP - 1) // GROUP * (GROUP // 64), 0)
    for word in range(states.shape[1]):
        states[STAYS, word], states[SURE, word], states[_WAITS, word], states[_IN_DOUBT, word] = 0, -1, 0, 0
    return states


@inlined
def new_claims(size: int, owners: np.ndarray) -> np.ndarray:
    """None, unless there are `owners` to find."""
    return np.full(size + WIDTH, UNCLAIMED) if len(owners) else owners


@helper
def settle(
    boxes: np.ndarray,
    words: np.ndarray,
    rotation: Rotation,
    test: tuple[int, float],
    limit: int,
    block: int,
    states: np.ndarray,
    claims: np.ndarray,
) -> None:
    """Adds the boxes that are kept or open to `STAYS`, as far as the first `limit`. Open ones leave `SURE`.

    `block` is a multiple of `GROUP`. Each of `claims`, if there are any, falls to the column of the first
    sure box that suppresses its own.
    """
    size, leaves = len(words), new_leaves(boxes, len(words), rotation)
    index, near = core_index.new_index(size, block), np.empty((block // GROUP + 1, 2), np.int64)
    hulls, pairs = np.empty((size // block + 1, 4), leaves.dtype), np.empty((2, _PAIRS + 2 * WIDTH), np.int32)
    stays, sure, waits, in_doubt = states
    among, count, listed = (np.intp(waits.ctypes.data), np.intp(sure.ctypes.data)), 0, 0
    for start in range(0, size, block):
        stop = min(start + block, size)
        _load(boxes, words, rotation, test, (start, stop), leaves, states, hulls[start // block])
        cuts = core_index.sampled_cuts(leaves, start, stop, test)
        core_index.note_cells(index[0], cuts, leaves, start, stop, test)
        core_index.fill_sets(index, start, stop)
        first = _call_back(index[0], cuts, leaves, states, hulls[: start // block + 1], block, test)

        for word in range(np.uint64(first // 64), np.uint64((stop + 63) // 64)):
            while waits[word]:
                column = np.int64(word) * 64 + bit_sets.first_of(waits[word])
                if rotation is not None and bit_sets.has(in_doubt, column):
                    listed = _decide(leaves, pairs[:, :listed], rotation, test, states)
                    continue
                waits[word] &= waits[word] - 1
                bit_sets.add(stays, column, 1)
                count += column >= start
                if count >= limit:
                    return
                is_sure = bit_sets.has(sure, column)
                turns = core_index.list_near(
                    index, column, (start, stop), (among[0], among[1 - is_sure]), near
                )
                turn = column, near, turns, waits, states[SURE + is_sure]
                if rotation is not None:
                    listed = _list_pairs(leaves, turn, pairs, listed, rotation, test, states)
                elif test[0] == IOU:  # a loop of its own is a fifth shorter
                    _strike(leaves, turn, (IOU, test[1]), claims[: len(claims) * is_sure])
                else:
                    _strike(leaves, turn, test, claims[: len(claims) * is_sure])


@inlined
def _strike(leaves: np.ndarray, turn: Any, test: tuple[int, float], claims: np.ndarray) -> None:
    """Take the waiting boxes that it suppresses out of the turn's target."""
    column, near, count, waits, target = turn
    box, cursor = lane_tuples.broadcast(hull_at(leaves, column), WIDTH), core_index.first_near(near)
    for _ in range(count):
        leaf, cursor = core_index.next_near(cursor)
        flags, word = suppresses(box, hulls_in(leaves, leaf), test), np.uint64(leaf >> 3)
        target[word] &= ~(bit_sets.bits_of(flags) << (leaf & 7) * WIDTH & waits[word])
        if len(claims):
            claim(claims, leaf, flags, column)


@inlined
def _list_pairs(
    leaves: np.ndarray,
    turn: Any,
    pairs: np.ndarray,
    listed: int,
    rotation: Any,
    test: Any,
    states: np.ndarray,
) -> int:
    """Like `_strike`, but a rotated box only lists those whose hulls leave it in doubt. Returns `listed`."""
    column, near, count, waits, target = turn
    box, cursor = lane_tuples.broadcast(hull_at(leaves, column), WIDTH), core_index.first_near(near)
    for _ in range(count):
        leaf, cursor = core_index.next_near(cursor)
        others, word = hulls_in(leaves, leaf), np.uint64(leaf >> 3)
        bits = bit_sets.bits_of(may_suppress(box, others, others[AREA], test)) << (leaf & 7) * WIDTH
        bits &= waits[word] & target[word]
        states[_IN_DOUBT, word] |= bits
        while bits:
            pairs[0, np.uint64(listed)] = column
            pairs[1, np.uint64(listed)] = (leaf >> 3) * 64 + bit_sets.first_of(bits)
            bits, listed = bits & (bits - 1), listed + 1
        if listed >= _PAIRS:
            listed = _decide(leaves, pairs[:, :listed], rotation, test, states)
    return listed


@inlined
def _load(
    boxes: np.ndarray,
    words: np.ndarray,
    rotation: Rotation,
    test: tuple[int, float],
    block: tuple[int, int],
    leaves: np.ndarray,
    states: np.ndarray,
    hull: np.ndarray,
) -> None:
    """Make the block's leaves, and the hull of their cores. A box that overlaps nothing stays at once."""
    start, stop = block
    left = top = right = bottom = simd.convert(-math.inf, memory.zeros(hull[0], WIDTH))
    for first in range(start, stop, WIDTH):
        box = made_from(boxes, words, first, rotation, test[0])
        lane_tuples.write(box, place_of(leaves), slot_of(leaves, first))
        counts, exists = can_overlap(box, test[0]), (1 << min(stop - first, WIDTH)) - 1
        bit_sets.add(states[_WAITS], first, exists & bit_sets.bits_of(counts))
        bit_sets.add(states[STAYS], first, exists & ~bit_sets.bits_of(counts))
        if stop - start < len(words):
            core = core_of(box[:5], test)
            left = simd.maximum(simd.nan_unless(counts, 0.0 - core[0]), left)
            top = simd.maximum(simd.nan_unless(counts, 0.0 - core[1]), top)
            right = simd.maximum(simd.nan_unless(counts, core[4]), right)
            bottom = simd.maximum(simd.nan_unless(counts, core[5]), bottom)
    hull[0], hull[1] = -simd.greatest(left), -simd.greatest(top)
    hull[2], hull[3] = simd.greatest(right), simd.greatest(bottom)


@inlined
def _meets(hull: np.ndarray, x1: Any, y1: Any, x2: Any, y2: Any) -> Any:
    return (x1 <= hull[2]) & (y1 <= hull[3]) & (x2 >= hull[0]) & (y2 >= hull[1])


@inlined
def _call_back(
    cells: np.ndarray,
    cuts: Any,
    leaves: np.ndarray,
    states: np.ndarray,
    hulls: np.ndarray,
    block: int,
    test: tuple[int, float],
) -> int:
    """Give the boxes that stayed another turn if they reach the last block. Returns a bound on the first."""
    first = (len(hulls) - 1) * block
    for number, hull in enumerate(hulls[:-1]):
        if _meets(hulls[-1], hull[0], hull[1], hull[2], hull[3]):
            first = min(first, number * block)
            for column in range(number * block, (number + 1) * block, WIDTH):
                stayed = states[STAYS, np.uint64(column >> 6)] >> (column & 63) & 255
                if stayed:
                    box = hulls_in(leaves, column >> 3)
                    core = core_of(box, test)
                    reaches = can_overlap(box, test[0]) & _meets(
                        hulls[-1], core[0], core[1], core[4], core[5]
                    )
                    if stayed & bit_sets.bits_of(reaches):
                        bit_sets.add(states[_WAITS], column, stayed & bit_sets.bits_of(reaches))
                        core_index.note_cells(cells, cuts, leaves, column, column + WIDTH, test)
    return first


@inlined
def claim(claims: np.ndarray, leaf: int, flags: Any, column: int) -> None:
    """Lower the flagged claims of a leaf to `column`."""
    own = np.intp(claims.ctypes.data) + leaf * WIDTH * claims.itemsize
    before = memory.read(memory.zeros(UNCLAIMED, WIDTH), own)
    memory.write(own, simd.minimum(before, simd.where(flags, simd.convert(column, before), UNCLAIMED)))


@helper
def _decide(
    leaves: np.ndarray, pairs: np.ndarray, rotation: Any, test: tuple[int, float], states: np.ndarray
) -> int:
    """Pairs of rotated boxes are collected to fill the formula's lanes. Returns how many are left: none."""
    count, slots = pairs.shape[1], np.empty((2, WIDTH), np.int32)
    for first in range(0, count, WIDTH):
        for lane in range(WIDTH):
            own = np.uint64(min(first + lane, count - 1))
            slots[0, lane], slots[1, lane] = slot_of(leaves, pairs[0, own]), slot_of(leaves, pairs[1, own])
        better = lane_tuples.gathered(empty_boxes(), place_of(leaves), simd.load(slots, 0, 0))
        worse = lane_tuples.gathered(empty_boxes(), place_of(leaves), simd.load(slots, 1, 0))
        hits = bit_sets.bits_of(suppresses_rotated(better, worse, test, rotation[1]))
        for pair in range(np.uint64(first), np.uint64(min(first + WIDTH, count))):
            is_sure = bit_sets.has(states[SURE], pairs[0, pair])
            bit_sets.remove(states[SURE + is_sure], pairs[1, pair], hits & 1)
            bit_sets.remove(states[_IN_DOUBT], pairs[1, pair], 1)
            hits >>= 1
    return 0
