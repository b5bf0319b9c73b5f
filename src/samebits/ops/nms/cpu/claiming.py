"""Greedy NMS through the `tree`, on one thread: for many upright boxes that `rounds` cannot part.

A box's *claim* is the least rank of the kept boxes that overlap it enough. A kept box has none but its
own, since it overlaps no other kept box so much.
"""

from typing import Any

import numpy as np

from samebits.ops.box_iou.cpu.box_table import get_box, put_box
from samebits.ops.nms.cpu import neighbours, tree
from samebits.ops.nms.cpu.engine import test_of
from samebits.ops.nms.cpu.fates import GONE, KEPT, Outcome, rows_of
from samebits.ops.nms.cpu.pairs import suppresses
from samebits.ops.nms.cpu.settling import UNCLAIMED, claim
from samebits.ops.nms.formulas import IOU
from samebits.runtime.cpu import simd
from samebits.runtime.cpu.jit import inlined, kernel
from samebits.runtime.cpu.radix import ROW_BITS, ROW_MASK, by_key
from samebits.runtime.cpu.simd import WIDTH


@kernel
def decide_by_tree(engine: np.ndarray, boxes: np.ndarray, words: np.ndarray, outcome: Outcome) -> None:
    """The next boxes that have no claim yet search together."""
    (fates, owners), rows, test, order = outcome, rows_of(words), test_of(engine), np.empty_like(words)
    for place, word in enumerate(words):
        order[place] = word >> ROW_BITS << ROW_BITS | place
    order, (leaves, leaf_count, nodes, seats) = by_key(order), neighbours.new_tree(boxes, rows)
    claims = np.full((leaf_count + 1) * WIDTH, UNCLAIMED)
    near, batch = neighbours.new_search(leaf_count, nodes, tree.BATCH), np.empty((5, tree.BATCH), boxes.dtype)
    members, rank = np.empty((tree.BATCH, 2), np.uint32), 0  # the rank and the seat of each
    while rank < len(rows):
        size = 0
        while size < tree.BATCH and rank < len(rows):
            seat = np.uint32(seats[np.uint64(order[np.uint64(rank)] & ROW_MASK)])
            members[np.uint64(size), 0], members[np.uint64(size), 1] = rank, seat
            size, rank = size + (claims[seat] == UNCLAIMED), rank + 1
        for member in range(np.uint64(size)):
            put_box(batch, member, neighbours.box_at(leaves, members[member, 1]))
        first, stop = tree.search(nodes, leaf_count, batch, size, near, test)
        if test[0] == IOU:  # a loop of its own is much shorter
            _claim_leaves(leaves, near[first:stop], batch, members, (IOU, test[1]), claims)
        else:
            _claim_leaves(leaves, near[first:stop], batch, members, test, claims)
    for place, row in enumerate(rows):
        claimant, owner = claims[np.uint32(seats[place])], row
        if claimant != UNCLAIMED:
            owner = rows[np.uint64(order[np.uint32(claimant)] & ROW_MASK)]
        fates[np.uint64(row)] = KEPT if owner == row else GONE
        if len(owners):
            owners[np.uint64(row)] = owner


@inlined
def _claim_leaves(
    leaves: np.ndarray,
    near: np.ndarray,
    batch: np.ndarray,
    members: np.ndarray,
    test: Any,
    claims: np.ndarray,
) -> None:
    for entry in near:
        leaf, own = entry >> tree.MEMBER_BITS, np.uint64(entry & (tree.BATCH - 1))
        rank = np.int32(members[own, 0])
        claimant = simd.where(claims[members[own, 1]] >= rank, rank, UNCLAIMED)
        claim(
            claims, leaf, suppresses(get_box(batch, own), neighbours.boxes_in(leaves, leaf), test), claimant
        )
