"""Finds a box's suppressors in the tree, inside kernels. A thread walks for one box.

Only *marked* leaves count. A node's mark is the least below it, and a search looks for marks under its *bar*,
which is negative. The lowest bits of a mark are the leaf's rank.
"""

import triton
import triton.language as tl

from samebits.ops.nms.cuda import tree
from samebits.ops.nms.cuda.box_table import UPRIGHT, get
from samebits.ops.nms.cuda.pairs import overlaps
from samebits.ops.nms.cuda.rotated_pairs import suppresses
from samebits.runtime.cuda.bit_sets import lowest_bit
from samebits.runtime.cuda.vectors import read_four

RANK_BITS = tl.constexpr(24)


@triton.jit
def mark(marks: tl.tensor, form: tl.tuple, leaf: tl.tensor, value: tl.tensor, mask: tl.tensor) -> None:
    """`form` is the tree's top and room. A lesser mark in a node has gone on up, or soon will."""
    for level in range(form[0] + 1):
        mask &= tl.atomic_min(marks + tree.node_at(form[1], level, leaf), value, mask, sem="relaxed") > value


@triton.jit
def _near_children(search: tl.tuple, first: tl.tensor, bar: tl.tensor, METRIC: tl.constexpr) -> tl.tensor:
    """A set of the four nodes from `first`. One that does not exist has no mark."""
    nodes, marks, own, threshold = search
    four, near = read_four(marks, first), tl.zeros_like(first)
    for child in tl.static_range(4):
        node = read_four(nodes, 8 * (first + child)) + read_four(nodes, 8 * (first + child) + 4)
        near |= ((four[child] < bar) & tree.may_suppress(node, own, threshold, METRIC)).to(tl.int32) << child
    return near


@triton.jit
def find_suppressor(
    segment: tl.tuple,
    nodes: tl.tensor,
    marks: tl.tensor,
    form: tl.tuple,
    leaf: tl.tensor,
    rank: tl.tensor,
    bar: tl.tensor,
    walking: tl.tensor,
    threshold: tl.tensor,
    LABELLED: tl.constexpr,
    METRIC: tl.constexpr,
    SHAPE: tl.constexpr,
    LEAST: tl.constexpr,
) -> tl.tensor:
    """The mark of a leaf that would suppress the box, or else `bar`. With `LEAST`, the least such mark.

    A step tests a *four* of siblings. A walk begins with the leaf's own, and climbs a level whenever it has
    been through all below. It pauses at leaves that are near, so that all threads test those together.
    """
    top, room = form
    box = get(segment, rank, None, LABELLED)
    search = nodes, marks, tree.read_node(nodes, leaf, walking), threshold
    four, level, height = leaf >> 2, tl.zeros_like(leaf), tl.zeros_like(leaf)
    later = tl.zeros_like(leaf).to(tl.int64)  # a set of four for each level
    near_leaves, first_leaf, busy = tl.zeros_like(leaf), leaf, tl.max(walking.to(tl.int32))
    while busy != 0:
        steps = walking & (near_leaves == 0)
        while tl.max(steps.to(tl.int32)) != 0:
            first = tl.where(steps, tree.node_at(room, level, 0) + 4 * four, 0)
            near = tl.where(steps, _near_children(search, first, bar, METRIC), 0)
            near &= tl.where((level == height) & (level > 0), ~(1 << (leaf >> 2 * level & 3)), -1)
            near_leaves = tl.where(steps & (level == 0), near, near_leaves)
            first_leaf = tl.where(steps, first, first_leaf)
            later |= tl.where(level > 0, near, 0).to(tl.int64) << 4 * level
            bit, climbs = lowest_bit(later), steps & (later == 0)
            descends, height = steps & ~climbs, height + climbs.to(tl.int32)
            node = (four >> 2 * tl.maximum((bit >> 2) - level, 0) << 2) + (bit & 3)
            four = tl.where(descends, node, tl.where(climbs, leaf >> 2 * height + 2, four))
            level = tl.where(descends, (bit >> 2) - 1, tl.where(climbs, height, level))
            later = tl.where(descends, later & (later - 1), later)
            walking &= height <= top
            steps = walking & (near_leaves == 0)

        found = tl.load(marks + first_leaf + lowest_bit(near_leaves), near_leaves != 0, 0)
        does, better = found < bar, found & (2**RANK_BITS - 1)
        other = get(segment, better, None, LABELLED)
        if LABELLED:
            does &= other[5] == box[5]
        if SHAPE == UPRIGHT:
            does &= overlaps(other, box, threshold, METRIC)
        elif tl.max(does.to(tl.int32)) != 0:
            does = suppresses(segment, better, rank, does, threshold, METRIC, SHAPE)
        bar, near_leaves = tl.where(does, found, bar), near_leaves & (near_leaves - 1)
        if not LEAST:
            walking, near_leaves = walking & ~does, tl.where(does, 0, near_leaves)
        busy = tl.max(walking.to(tl.int32) | near_leaves)
    return bar
