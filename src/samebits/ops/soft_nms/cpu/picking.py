"""Soft-NMS within one label. Each pick searches a tree for its neighbours, and decays only those."""

from typing import Any

import numpy as np

from samebits.formulas import iou
from samebits.ops.box_iou.cpu.box_table import put_box
from samebits.ops.nms.cpu import neighbours, tree
from samebits.ops.nms.cpu.neighbours import start_of
from samebits.ops.nms.formulas import IOU
from samebits.ops.soft_nms import formulas
from samebits.ops.soft_nms.cpu.queue import new_queue, take_best
from samebits.runtime.cpu import integer_lanes, lane_tuples, memory, simd
from samebits.runtime.cpu.formulas import compiled
from samebits.runtime.cpu.jit import helper, inlined
from samebits.runtime.cpu.keys import key_of
from samebits.runtime.cpu.simd import EXP_WIDTH, WIDTH

_iou = compiled(iou.iou)
_gaussian_factor, _linear_factor, _decayed = map(
    compiled, (formulas.gaussian_factor, formulas.linear_factor, formulas.decayed)
)


@inlined
def _list_overlaps(
    leaves: np.ndarray, near: np.ndarray, box: Any, threshold: float, seats: np.ndarray, ious: np.ndarray
) -> int:
    """Write those of the `near` leaves that exceed `threshold`. Returns their number."""
    whole, count = memory.zeros(seats[0], WIDTH), 0
    for entry in near:
        leaf = entry >> tree.MEMBER_BITS
        overlaps = _iou(box, neighbours.boxes_in(leaves, leaf))
        places = integer_lanes.add(simd.lane_numbers(whole), simd.convert(leaf * WIDTH, whole))
        places, found = lane_tuples.packed((places, overlaps), overlaps > threshold)
        lane_tuples.write((places,), start_of(seats), count)
        lane_tuples.write((found,), start_of(ious), count)
        count += integer_lanes.count(overlaps > threshold)
    return count


@inlined
def _write_factors(ious: np.ndarray, count: int, sigma: float, factors: np.ndarray) -> None:
    overlap, factor = memory.zeros(ious[0], EXP_WIDTH), memory.zeros(factors[0], EXP_WIDTH)
    for start in range(0, count, EXP_WIDTH):
        (overlaps,) = lane_tuples.read((overlap,), start_of(ious), start)
        exact = _gaussian_factor(overlaps, sigma) if sigma > 0 else _linear_factor(overlaps)
        lane_tuples.write((simd.convert(exact, factor),), start_of(factors), start)


@helper
def pick(
    boxes: np.ndarray, scores: np.ndarray, rows: np.ndarray, limit: int, rule: Any, patience: int
) -> tuple[int, int]:
    """Decay `scores`, and move the boxes that are left to the front of the ascending `rows`.

    Returns the number of picks, and of those. It stops before `limit` when a new tree would pay: once most
    of its boxes are gone, and searches have met `patience` leaves for each that is left.
    """
    threshold, sigma, last_key = rule
    size = len(rows)
    leaves, leaf_count, nodes, seats = neighbours.new_tree(boxes, rows)
    room = leaf_count * WIDTH
    current, spare_seat = np.empty(room + size, scores.dtype), room
    for entry in range(size):
        if seats[entry] == room:
            seats[entry], spare_seat = spare_seat, spare_seat + 1
        current[seats[entry]] = scores[rows[entry]]
    near, batch = neighbours.new_search(leaf_count, nodes, 1), np.empty((5, 1), boxes.dtype)
    victims = np.empty(room + EXP_WIDTH, np.int32)
    ious, factors = np.zeros(room + EXP_WIDTH, boxes.dtype), np.empty(room + EXP_WIDTH, scores.dtype)

    test, count, left, met = (IOU, threshold), 0, size, 0
    queue, bucket, waiting, is_picked = new_queue(current, seats, last_key), -1, 0, np.zeros(size, np.bool_)
    while left > 0 and count < limit and (4 * left > size or met < patience * (left + 16)):
        entry, bucket, waiting = take_best(queue, current, seats, bucket, waiting)
        seat, is_picked[np.uint64(entry)] = np.uint32(seats[np.uint64(entry)]), True
        count, left = count + 1, left - 1
        if seat >= room:
            continue
        box = neighbours.box_at(leaves, seat)
        neighbours.vacate(leaves, seat)
        put_box(batch, 0, box)
        first, stop = tree.search(nodes, leaf_count, batch, 1, near, test)
        found, met = (
            _list_overlaps(leaves, near[first:stop], box, threshold, victims, ious),
            met + stop - first,
        )
        _write_factors(ious, found, sigma, factors)
        for place in range(np.uint64(found)):
            victim = np.uint32(victims[place])
            current[victim] = score = _decayed(current[victim], factors[place])
            if key_of(score) > last_key:
                neighbours.vacate(leaves, victim)
                left -= 1

    stop = 0
    for entry, row in enumerate(rows):
        scores[row] = score = current[seats[entry]]
        if key_of(score) <= last_key and not is_picked[entry]:
            rows[stop], stop = row, stop + 1
    return count, left
