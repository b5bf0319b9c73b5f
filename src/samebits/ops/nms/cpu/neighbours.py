"""Builds the `tree` over rows of boxes, and reads them from it.

A box's *seat* is its leaf's number, times the width of a leaf, plus its lane.
"""

from typing import Any

import numpy as np

from samebits.formulas import iou
from samebits.ops.box_iou.cpu.box_table import new_rows, put_box
from samebits.ops.nms.cpu import tree
from samebits.runtime.cpu.formulas import compiled
from samebits.runtime.cpu.jit import helper, inlined
from samebits.runtime.cpu.simd import WIDTH

_from_xyxy = compiled(iou.from_xyxy)


@inlined
def start_of(array: np.ndarray) -> Any:
    """As a table of one row, for `lane_tuples`."""
    return np.intp(array.ctypes.data), np.intp(0)


@inlined
def box_of(boxes: np.ndarray, row: Any) -> Any:
    row = np.uint64(row)
    return _from_xyxy(boxes[row, 0], boxes[row, 1], boxes[row, 2], boxes[row, 3])


@helper
def new_tree(boxes: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, int, Any, np.ndarray]:
    """The leaves, their number, the nodes, and the seat of each of `rows`.

    Boxes that overlap nothing share the seat after the last leaf.
    """
    both, seats = new_rows(10, len(rows), boxes[0, 0]), np.empty(len(rows), np.int32)
    table, leaves = both[:5], both[5:].reshape(-1)
    for column in range(np.uint64(len(rows))):
        put_box(table, column, box_of(boxes, rows[column]))
    leaf_count = tree.fill_leaves(table, seats, leaves)
    nodes = tree.new_nodes(leaves, leaf_count)
    is_taken = np.zeros(WIDTH + 1, np.bool_)
    last = max(leaf_count - 1, 0) * WIDTH
    for column in range(np.uint64(len(rows))):
        slot = np.uint32(seats[column])
        seats[column] = slot // np.uint32(tree.LEAF) * WIDTH + slot % np.uint32(WIDTH)
        if seats[column] >= last:
            is_taken[seats[column] - last] = True
    for lane in range(WIDTH):  # copies of a box fill the last leaf
        if not is_taken[lane]:
            vacate(leaves, last + lane)
    return leaves, leaf_count, nodes, seats


@helper
def new_search(leaf_count: int, nodes: Any, members: int) -> np.ndarray:
    """The queue of `search`. Each member may meet every block."""
    return np.empty(members * (leaf_count + len(nodes[1])) + WIDTH, np.int32)


@inlined
def _slot(seat: Any) -> Any:
    return (np.int64(seat) & -WIDTH) * (tree.LEAF // WIDTH) + (seat & (WIDTH - 1))


@inlined
def box_at(leaves: np.ndarray, seat: Any) -> Any:
    return tree.box_at(leaves, _slot(seat))


@inlined
def boxes_in(leaves: np.ndarray, leaf: Any) -> Any:
    return tree.lanes_at(leaves, leaf * tree.LEAF)


@inlined
def vacate(leaves: np.ndarray, seat: Any) -> None:
    """From now on, that box overlaps nothing."""
    leaves[np.uint64(_slot(seat) + tree.AREAS)] = np.nan
