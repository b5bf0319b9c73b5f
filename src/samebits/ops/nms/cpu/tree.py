"""A spatial index that finds every box a kept box can suppress, wherever the boxes lie.

A *block* is a few registers in a row. A leaf's has a lane for each of its boxes, in the order of `curve`. In
a node's, each lane sums up one block below: its hull, and its least and its greatest area. The tree only
chooses which pairs meet the formula, and `pairs.may_suppress` says why it misses none.
"""

from typing import Any

import numpy as np

from samebits.ops.box_iou.cpu.box_table import AREA, get_box, new_rows
from samebits.ops.nms.cpu import curve
from samebits.ops.nms.cpu.pairs import may_suppress
from samebits.runtime.cpu import integer_lanes, lane_tuples, memory, simd
from samebits.runtime.cpu.jit import helper, inlined
from samebits.runtime.cpu.radix import ROW_MASK
from samebits.runtime.cpu.simd import WIDTH

LEAF, _NODE = 5 * WIDTH, 6 * WIDTH  # numbers in a block
AREAS, _GREATEST_AREAS = AREA * WIDTH, 5 * WIDTH

# One search waits at each level for the level above. So several boxes search together, breadth first, in a
# queue whose entries are `block << MEMBER_BITS | member`. Leaves are numbered first, and the root last.
MEMBER_BITS = 5
BATCH = 1 << MEMBER_BITS


@inlined
def _put(blocks: np.ndarray, slot: int, numbers: Any) -> None:
    for field, number in enumerate(numbers):
        blocks[np.uint64(slot + field * WIDTH)] = number


@inlined
def box_at(leaves: np.ndarray, slot: int) -> Any:
    x1, y1 = leaves[np.uint64(slot)], leaves[np.uint64(slot + WIDTH)]
    x2, y2 = leaves[np.uint64(slot + 2 * WIDTH)], leaves[np.uint64(slot + 3 * WIDTH)]
    return x1, y1, x2, y2, leaves[np.uint64(slot + AREAS)]


@inlined
def lanes_at(blocks: np.ndarray, start: int) -> Any:
    """The first five registers of a block."""
    like, place = memory.zeros(blocks[0], WIDTH), (np.intp(blocks.ctypes.data), WIDTH * blocks.itemsize)
    return lane_tuples.read((like, like, like, like, like), place, start)


@inlined
def _greatest_areas(nodes: np.ndarray, start: int) -> Any:
    return lanes_at(nodes, start + WIDTH)[AREA]


@inlined
def _least(lanes: Any) -> Any:
    return -simd.greatest(0.0 - lanes)


@inlined
def spare_leaf(order: np.ndarray, slots: np.ndarray, leaves: np.ndarray) -> int:
    """The first that `order` does not fill. Every slot starts there, as a box that overlaps nothing."""
    count = (len(order) + WIDTH - 1) // WIDTH
    for column in range(len(slots)):
        slots[column] = count * LEAF
    _put(leaves, count * LEAF, (0.0, 0.0, 0.0, 0.0, np.nan))  # even an area of 0 would cover a pixel
    return count


@helper
def fill_leaves(table: np.ndarray, slots: np.ndarray, leaves: np.ndarray) -> int:
    """`slots[column]` becomes the place in `leaves` of that box's first number. Returns the leaves in use."""
    order = curve.ordered(table, len(slots))
    count = spare_leaf(order, slots, leaves)
    for leaf in range(count):
        for lane in range(WIDTH):  # copies of the last box fill the last leaf
            source = np.uint64(order[np.uint64(min(leaf * WIDTH + lane, len(order) - 1))] & ROW_MASK)
            slots[source] = leaf * LEAF + lane
            _put(leaves, leaf * LEAF + lane, get_box(table, source))
    return count


@helper
def new_nodes(leaves: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The nodes over `count` leaves, and the number of each one's first child."""
    room = count // (WIDTH - 1) + 2 * WIDTH
    nodes, first_children = new_rows(1, room * _NODE, leaves[0])[0], np.empty(room, np.int32)
    first, end = 0, count
    while end - first > 1:
        parents = (end - first + WIDTH - 1) // WIDTH
        for place in range(parents * WIDTH):
            parent, lane, child = end - count + place // WIDTH, place % WIDTH, min(first + place, end - 1)
            if child < count:
                x1, y1, x2, y2, small = lanes_at(leaves, child * LEAF)
                large = small
            else:
                x1, y1, x2, y2, small = lanes_at(nodes, (child - count) * _NODE)
                large = _greatest_areas(nodes, (child - count) * _NODE)
            slot = parent * _NODE + lane
            _put(nodes, slot, (_least(x1), _least(y1), simd.greatest(x2), simd.greatest(y2), _least(small)))
            nodes[slot + _GREATEST_AREAS] = simd.greatest(large) if first + place < end else 0
            first_children[parent] = first + place - lane
        first, end = end, end + parents
    return nodes, first_children[: end - count]


@inlined
def search(
    tree: Any,
    leaf_count: int,
    batch: np.ndarray,
    size: int,
    queue: np.ndarray,
    test: tuple[int, float],
) -> tuple[int, int]:
    """Returns the part of `queue` that has the leaves which `batch` must meet, member by member."""
    nodes, first_children = tree
    whole, address = memory.zeros(queue[0], WIDTH), (np.intp(queue.ctypes.data), np.intp(0))
    steps = integer_lanes.multiply(simd.lane_numbers(whole), simd.convert(BATCH, whole))
    head, tail = 0, size if leaf_count else 0
    for member in range(tail):
        queue[member] = (leaf_count + len(first_children) - 1) << MEMBER_BITS | member
    while head < tail and queue[np.uint64(head)] >> MEMBER_BITS >= leaf_count:
        entry: Any = np.int64(queue[np.uint64(head)])
        node, member = (entry >> MEMBER_BITS) - leaf_count, entry & (BATCH - 1)
        hulls, greatest_areas = lanes_at(nodes, node * _NODE), _greatest_areas(nodes, node * _NODE)
        is_near = may_suppress(get_box(batch, member), hulls, greatest_areas, test)
        first = simd.convert(first_children[np.uint64(node)] << MEMBER_BITS | member, whole)
        lane_tuples.write(lane_tuples.packed((integer_lanes.add(steps, first),), is_near), address, tail)
        head, tail = head + 1, tail + integer_lanes.count(is_near)
    return head, tail
