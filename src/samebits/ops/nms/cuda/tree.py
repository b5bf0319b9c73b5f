"""A tree over a ranked table's boxes, in which a box finds its suppressors without meeting the rest.

The leaves are the boxes, by label, size, shape and place. A node sums up four of the level below: their hull,
and the range of their areas and of their labels' hashes. The order only decides how tight those are.

Why no suppression is missed: rounding is monotonic. So a box's rounded intersection with any leaf is at most
that with the hull, and at most either area. With that bound and the node's least area, the union's formula
gives at most the leaf's. A node is skipped only if even those two fall short, by the test of `pairs`.
"""

from typing import NamedTuple

import torch
import triton
import triton.language as tl

from samebits.formulas import iou
from samebits.ops.nms.cuda.box_table import BoxTable, get, locate
from samebits.ops.nms.cuda.sorting import sort_keys
from samebits.ops.nms.formulas import IOU
from samebits.ops.nms.params import EVERY_KEY
from samebits.runtime.cuda.formulas import compiled
from samebits.runtime.cuda.inputs import hashed
from samebits.runtime.cuda.launch import Kernel, blocks
from samebits.runtime.cuda.memory import mailbox
from samebits.runtime.cuda.results import scratch

BLOCK = 256

_BLOCK, _LEVELS_AT_ONCE = tl.constexpr(BLOCK), tl.constexpr(4)  # those that sum a block up in one node
_IOU = tl.constexpr(IOU)
_FIELDS = tl.constexpr(8)  # the least x1, y1, area and hash; then the greatest x2, y2, area and hash
_HASH_BITS = tl.constexpr(16)
_intersection_of = compiled(iou.intersection_of)


class Tree(NamedTuple):
    nodes: torch.Tensor
    ranks: torch.Tensor  # of the leaves
    top: int  # the highest level, where the leaves' is 0
    room: int  # level l starts at node `room - (room >> l)`


def build(table: BoxTable) -> Tree:
    """`table` has one segment."""
    words, size, float64, labelled = table.words, table.columns, table.float64, table.labelled
    grid, keys, is_far = (blocks(size, BLOCK), 1), scratch(words, 3 * size), mailbox(words.get_device())
    _write_places.launch(grid, 4, (keys, words), (size,), (float64, labelled, BLOCK))
    short_keys, ranks = sort_keys(keys[:size], EVERY_KEY)
    top = max((size - 1).bit_length() - 1, 0) // 2
    room = blocks(size, 4 << top) << top + 3  # so that each level has room for whole fours
    nodes = scratch(words, room * _FIELDS.value, torch.float64 if float64 else torch.float32)

    def write_nodes(ranks: torch.Tensor, report: int) -> None:
        tensors = nodes, words, ranks, short_keys
        _write_leaves.launch(grid, 8, tensors, (size, room, top, report), (float64, labelled))
        for level in range(_LEVELS_AT_ONCE.value, top, _LEVELS_AT_ONCE.value):
            count = blocks(size, 4**level)
            _write_parents.launch((blocks(count, BLOCK), 1), 8, (nodes,), (room, top, level, count), ())

    write_nodes(ranks, is_far.address)
    if is_far.collect(words.get_device()):
        ranks = keys[size : 2 * size].sort(stable=True)[1]
        ranks = ranks[keys[2 * size :][ranks].sort(stable=True)[1]]
        write_nodes(ranks, 0)
    return Tree(nodes, ranks, top, room)


@triton.jit
def node_at(room: tl.tensor, level: tl.tensor, leaf: tl.tensor) -> tl.tensor:
    return room - (room >> level) + (leaf >> 2 * level)


@triton.jit
def read_node(nodes: tl.tensor, node: tl.tensor, mask: tl.tensor) -> tl.tuple:
    """A masked node is empty."""
    fields: tl.tuple = ()
    for field in tl.static_range(_FIELDS):
        fields += (tl.load(nodes + node * _FIELDS + field, mask, float("inf" if field < 4 else "-inf")),)
    return fields


@triton.jit
def as_box(node: tl.tuple) -> tl.tuple:
    """Its hull and least area, which for a leaf are its box."""
    return node[0], node[1], node[4], node[5], node[2]


@triton.jit
def may_suppress(node: tl.tuple, leaf: tl.tuple, threshold: tl.tensor, METRIC: tl.constexpr) -> tl.tensor:
    part = tl.minimum(_intersection_of(as_box(node), as_box(leaf)), tl.minimum(node[6], leaf[2]))
    whole = (node[2] + leaf[2]) - part if METRIC == _IOU else tl.minimum(node[2], leaf[2])
    return (part > 0.0) & (part >= threshold * whole) & (node[3] <= leaf[3]) & (leaf[3] <= node[7])


@triton.jit
def _interleaved(cell: tl.tensor) -> tl.tensor:
    """Its lowest 31 bits, with a 0 after each."""
    bits = cell & 0x7FFF_FFFF
    bits = (bits | bits << 16) & 0x0000_FFFF_0000_FFFF
    bits = (bits | bits << 8) & 0x00FF_00FF_00FF_00FF
    bits = (bits | bits << 4) & 0x0F0F_0F0F_0F0F_0F0F
    bits = (bits | bits << 2) & 0x3333_3333_3333_3333
    return (bits | bits << 1) & 0x5555_5555_5555_5555


@triton.jit
def _cell(low: tl.tensor, high: tl.tensor, scale: tl.tensor) -> tl.tensor:
    """Counted from -2^17. Adding 1.5 * 2^52 leaves the nearest whole number in the lowest bits."""
    bits = ((low + high).to(tl.float64) * scale + 6755399441055744.0).to(tl.int64, bitcast=True)
    return bits - (0x4338_0000_0000_0000 - 2**17)


@triton.jit
def _octave(value: tl.tensor) -> tl.tensor:
    return (value.to(tl.float32).to(tl.int32, bitcast=True) >> 23 & 255).to(tl.int64)


@Kernel
def _write_places(
    keys: tl.tensor,
    words: tl.tensor,
    size: tl.tensor,
    FLOAT64: tl.constexpr,
    LABELLED: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Like sizes and shapes share a Z-order curve, whose cells are about 1/32 of their sides.

    So the order needs no extent of the data, and no box far from the rest can spoil it. Each box gets a
    key of one word, which is -1 past about 4,000 sides from the origin, and then one of two, the lower first.
    The first is stored inverted, as a score.
    """
    ranks = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    x1, y1, x2, y2, area, label = get(locate(words, size, 0, size, FLOAT64, LABELLED), ranks, size, LABELLED)
    level = _octave(area) >> 1  # areas within a factor of 4, and then ratios of the sides within one of 32
    shape = tl.minimum(tl.maximum(_octave(x2 - x1) - _octave(y2 - y1) + 17, 0) // 5, 7)
    scale = (1090 - level << 52).to(tl.float64, bitcast=True)
    x, y = _cell(x1, x2, scale), _cell(y1, y2, scale)
    place = _interleaved(y) << 1 | _interleaved(x)
    far = (_interleaved(y >> 31) << 1 | _interleaved(x >> 31)) & 0x1F_FFFF_FFFF
    kind = hashed(label, _HASH_BITS).to(tl.int64) << 10 | level << 3 | shape
    is_far = ((x | y) >> 18 != 0) & (area > 0.0)
    tl.store(keys + ranks, ~tl.where(is_far, -1, kind << 37 | place & 0xF_FFFF_FFFF), ranks < size)
    tl.store(keys + size + ranks, place, ranks < size)
    tl.store(keys + 2 * size + ranks, kind << 37 | far, ranks < size)


@triton.jit
def _write_ancestors(
    nodes: tl.tensor, fields: tl.tuple, room: tl.tensor, top: tl.tensor, level: tl.tensor, count: tl.tensor
) -> None:
    """Of a program's nodes, which are among the `count` of their level."""
    for field in tl.static_range(_FIELDS):
        values = fields[field]
        for rise in tl.static_range(1, _LEVELS_AT_ONCE + 1):
            fours = tl.reshape(values, (_BLOCK >> 2 * rise, 4))
            values = tl.min(fours, 1) if field < 4 else tl.max(fours, 1)
            places = tl.program_id(0) * (_BLOCK >> 2 * rise) + tl.arange(0, _BLOCK >> 2 * rise)
            exists = (places << 2 * rise < count) & (level + rise <= top)
            tl.store(nodes + (node_at(room, level + rise, 0) + places) * _FIELDS + field, values, exists)


@Kernel
def _write_leaves(
    nodes: tl.tensor,
    words: tl.tensor,
    ranks: tl.tensor,
    short_keys: tl.tensor,
    size: tl.tensor,
    room: tl.tensor,
    top: tl.tensor,
    report: tl.tensor,
    FLOAT64: tl.constexpr,
    LABELLED: tl.constexpr,
) -> None:
    """A box that overlaps nothing makes an empty node, so none holds a NaN. Reports if any box is far."""
    is_due = (tl.program_id(0) == 0) & (report != 0)
    tl.store(report.to(tl.int64).to(tl.pointer_type(tl.int64)), tl.load(short_keys) < 0, is_due)
    leaves = tl.program_id(0) * _BLOCK + tl.arange(0, _BLOCK)
    rank = tl.load(ranks + leaves, leaves < size, size)
    x1, y1, x2, y2, area, label = get(locate(words, size, 0, size, FLOAT64, LABELLED), rank, size, LABELLED)
    label = hashed(label, _HASH_BITS).to(area.dtype)
    given = x1, y1, area, label, x2, y2, area, label
    fields: tl.tuple = ()
    for field in tl.static_range(_FIELDS):
        fields += (tl.where(area > 0.0, given[field], float("inf" if field < 4 else "-inf")),)
        tl.store(nodes + leaves * _FIELDS + field, fields[field], leaves < size)
    _write_ancestors(nodes, fields, room, top, 0, size)


@Kernel
def _write_parents(
    nodes: tl.tensor, room: tl.tensor, top: tl.tensor, level: tl.tensor, count: tl.tensor
) -> None:
    places = tl.program_id(0) * _BLOCK + tl.arange(0, _BLOCK)
    fields = read_node(nodes, node_at(room, level, 0) + places, places < count)
    _write_ancestors(nodes, fields, room, top, level, count)
