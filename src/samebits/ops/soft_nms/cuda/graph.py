"""Lists the neighbours of each box in a *stage*, which is a run of ranks. Its boxes are the *members*.

Members meet one another by *places*: in the order of their ranks, or else of the leaves of NMS's tree. Then a
program skips each span of places whose hull lies apart from that of its own.
"""

import math
from typing import NamedTuple

import torch
import triton
import triton.language as tl

from samebits.ops.nms.cuda import tree
from samebits.ops.nms.cuda.box_table import BoxTable, get, locate, put, rows_of
from samebits.ops.soft_nms.cuda.decay import are_neighbours
from samebits.runtime.cuda.bit_sets import lowest_bit
from samebits.runtime.cuda.inputs import read_key, worst_key
from samebits.runtime.cuda.launch import Kernel, blocks
from samebits.runtime.cuda.memory import clear_start
from samebits.runtime.cuda.scalars import to_bits

# A stage with more than these is *crowded*, and gives way to a smaller one.
MAX_NEIGHBOURS = 4096
SPARE_ENTRIES, ENTRIES_PER_MEMBER = 2**21, 128
MEMBERS_PER_PROGRAM, WARPS = 4, 2  # up to 16, and from 2
MAX_MEMBERS_WITHOUT_TREE = 16_000  # from 64. On an H200 their pairs take about as long as a tree to build
BLOCK = 256

_ENTRIES, _LONGEST, CROWDED, LOSSES, EXHAUSTED, UNSETTLED = map(tl.constexpr, (0, 1, 2, 3, 4, 16))
HEADER_WORDS = 17  # programs poll `UNSETTLED`, so it has a cache line to itself
_HEADER_WORDS = tl.constexpr(HEADER_WORDS)
_LEVEL = tl.constexpr(3)  # of the tree, whose nodes there have 64 leaves
_SPANS = tl.constexpr(16)  # stretches make a street, and as many streets a town: two levels each


class Graph(NamedTuple):
    """`words` has a header, the members' notes, the boxes' states and the lists. `parts_of` finds them."""

    words: torch.Tensor
    start: int
    members: int
    size: int  # of all boxes


def _budget(members: int) -> int:
    return SPARE_ENTRIES + ENTRIES_PER_MEMBER * members


def link(table: BoxTable, start: int, members: int, scores: torch.Tensor, threshold: float) -> Graph:
    room, size = min(members * min(members, MAX_NEIGHBOURS), _budget(members)), table.columns
    words = table.words.new_empty(HEADER_WORDS + 3 * members + size + blocks(room, 2))
    clear_start(words, HEADER_WORDS)
    most, stage, kinds = MAX_MEMBERS_WITHOUT_TREE, (start, members, size), (table.float64, table.labelled)
    by_tree = members > most and rows_of(table)[0][start + most].item() >= 0
    placed, (nodes, ranks, top, node_room) = (
        table.words,
        tree.build(table) if by_tree else (words, words, 0, 0),
    )
    if by_tree:
        placed = torch.empty_like(placed)
        _place_members.launch(
            (blocks(size, BLOCK), 1), 8, (placed, table.words, ranks), (stage,), (*kinds, BLOCK)
        )
    _link.launch(
        (blocks(size if by_tree else members, MEMBERS_PER_PROGRAM), 1),
        WARPS,
        (words, placed, scores, nodes, ranks),
        (stage, room, MAX_NEIGHBOURS, (top, node_room), *to_bits(threshold)),
        (*kinds, by_tree, MEMBERS_PER_PROGRAM, 32 * WARPS),
    )
    return Graph(words, *stage)


def members_after(graph: Graph, header: list[int]) -> int:
    """As many as would nearly crowd a stage that is as dense as this one, or fewer if this one is crowded."""
    if header[CROWDED.value]:
        return blocks(graph.members, 4)
    by_entries = math.sqrt(_budget(graph.members) / max(header[_ENTRIES.value], 1))
    growth = 0.8 * min(by_entries, MAX_NEIGHBOURS / max(header[_LONGEST.value], 1))
    return int(graph.members * min(max(growth, 1), 4))


@triton.jit
def parts_of(words: tl.tensor, stage: tl.tuple, scores: tl.tensor) -> tl.tuple:
    """The members' notes, the states by row, and the lists of rows.

    Notes are where a list begins and ends, and the key and row of a horizon. `settling` explains the rest.
    """
    _, members, size = stage
    keys: tl.constexpr = tl.pointer_type(tl.int32 if scores.dtype.element_ty == tl.float32 else tl.int64)
    first = words + _HEADER_WORDS
    begins = first.to(tl.pointer_type(tl.int32))
    notes = begins, begins + members, (first + 2 * members).to(keys), begins + 2 * members
    return notes, (first + 3 * members).to(keys), (first + 3 * members + size).to(tl.pointer_type(tl.int32))


@triton.jit
def _end_of_passing(sources: tl.tensor, low: tl.tensor, high: tl.tensor) -> tl.tensor:
    """The first rank from `low` whose box takes no part, or else `high`."""
    low = tl.where(tl.load(sources + high - 1) >= 0, high, low)
    while low < high:
        middle = (low + high) >> 1
        passes = tl.load(sources + middle) >= 0
        low, high = tl.where(passes, middle + 1, low), tl.where(passes, high, middle)
    return low


@Kernel
def _place_members(
    placed: tl.tensor,
    table: tl.tensor,
    leaf_ranks: tl.tensor,
    stage: tl.tuple,
    FLOAT64: tl.constexpr,
    LABELLED: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """A table in the order of the leaves, in which all but the members take no part and overlap nothing."""
    start, members, size = stage
    segment, places = (
        locate(table, size, 0, size, FLOAT64, LABELLED),
        tl.program_id(0) * BLOCK + tl.arange(0, BLOCK),
    )
    ranks = tl.load(leaf_ranks + places, places < size, -1)
    rows = tl.load(segment[0] + ranks, (ranks >= start) & (ranks < start + members), -1)
    entries = get(segment, tl.where(rows >= 0, ranks, size), size, LABELLED)
    put(locate(placed, size, 0, size, FLOAT64, LABELLED), places, places < size, entries, rows, LABELLED)


@triton.jit
def _near_spans(
    hulls: tl.tuple, first: tl.tensor, count: tl.tensor, SPAN: tl.constexpr, LEVEL: tl.constexpr
) -> tl.tensor:
    """A set of the next spans of places from `first`. Boxes can only overlap if hulls around them do."""
    lanes = tl.arange(0, _SPANS)
    places = first + lanes * SPAN
    is_near = places < count
    if len(hulls) > 0:
        nodes, top, room, own = hulls
        level, is_near = tl.minimum(top, LEVEL), lanes < 0
        for leaf in range(0, tl.minimum(count, SPAN), 1 << 2 * level):
            node = tree.read_node(nodes, tree.node_at(room, level, places + leaf), places + leaf < count)
            meets = (node[0] < own[4]) & (own[0] < node[4]) & (node[1] < own[5]) & (own[1] < node[5])
            is_near |= meets & (node[3] <= own[7]) & (own[3] <= node[7])
    return tl.sum(is_near.to(tl.int32) << lanes)


@triton.jit
def _meet(
    cursors: tl.tuple,
    lists: tl.tensor,
    search: tl.tuple,
    LABELLED: tl.constexpr,
    WRITES: tl.constexpr,
) -> tl.tuple:
    """For each member a thread has a cursor, which moves on for each neighbour that the thread finds."""
    segment, own_place, hulls, threshold_bits = search
    THREADS: tl.constexpr = cursors[0].shape[0]
    count = segment[3]
    own: tl.tuple = ()
    for member in tl.static_range(len(cursors)):
        own += (get(segment, own_place + member, count, LABELLED),)
    STREET: tl.constexpr = THREADS * _SPANS
    TOWN: tl.constexpr = STREET * _SPANS
    for first in range(0, count, TOWN * _SPANS):
        towns = _near_spans(hulls, first, count, TOWN, _LEVEL + 4)
        while towns != 0:
            town = first + lowest_bit(towns) * TOWN
            streets, towns = _near_spans(hulls, town, count, STREET, _LEVEL + 2), towns & (towns - 1)
            while streets != 0:
                street = town + lowest_bit(streets) * STREET
                stretches, streets = (
                    _near_spans(hulls, street, count, THREADS, _LEVEL),
                    streets & (streets - 1),
                )
                while stretches != 0:
                    places = street + lowest_bit(stretches) * THREADS + tl.arange(0, THREADS)
                    others = get(segment, places, count, LABELLED)
                    rows = tl.load(segment[0] + places, places < count)
                    moved: tl.tuple = ()
                    for member in tl.static_range(len(cursors)):
                        is_near = are_neighbours(own[member], others, threshold_bits)
                        is_near &= places != own_place + member
                        if WRITES:
                            tl.store(lists + cursors[member], rows, is_near)
                        moved += (cursors[member] + is_near.to(tl.int32),)
                    cursors, stretches = moved, stretches & (stretches - 1)
    return cursors


@Kernel
def _link(
    words: tl.tensor,
    table: tl.tensor,
    scores: tl.tensor,
    nodes: tl.tensor,
    leaf_ranks: tl.tensor,
    stage: tl.tuple,
    room: tl.tensor,
    max_neighbours: tl.tensor,
    form: tl.tuple,
    threshold_bits: tl.tensor,
    FLOAT64: tl.constexpr,
    LABELLED: tl.constexpr,
    BY_TREE: tl.constexpr,
    MEMBERS: tl.constexpr,
    THREADS: tl.constexpr,
) -> None:
    """Each thread counts what it finds for each member, gets that much room, and finds it again."""
    start, size, first = stage[0].to(tl.int32), stage[2].to(tl.int32), tl.program_id(0) * MEMBERS
    if BY_TREE:
        segment = locate(table, stage[2], 0, size, FLOAT64, LABELLED)
    else:
        sources = locate(table, stage[2], 0, size, FLOAT64, LABELLED)[0]
        stop = _end_of_passing(sources, start, start + stage[1].to(tl.int32))
        segment = locate(table, stage[2], start, stop - start, FLOAT64, LABELLED)
    rows: tl.tuple = ()
    members = tl.zeros((), tl.int64)
    for member in tl.static_range(MEMBERS):
        rows += (tl.load(segment[0] + first + member, first + member < segment[3], -1),)
        members += (rows[member] >= 0).to(tl.int64)
    if (members > 0) & (tl.atomic_add(words + CROWDED, 0, sem="relaxed") == 0):
        notes, states, lists = parts_of(words, stage, scores)
        hulls: tl.tuple = ()
        if BY_TREE:
            top, node_room = form[0].to(tl.int32), form[1].to(tl.int32)
            own = tree.read_node(nodes, tree.node_at(node_room, 1 + (MEMBERS > 4), first), True)
            hulls = nodes, top, node_room, own
        search = segment, first, hulls, threshold_bits
        counts = _meet((tl.zeros((THREADS,), tl.int32),) * MEMBERS, lists, search, LABELLED, False)
        ends: tl.tuple = (tl.zeros_like(start),)
        longest = tl.zeros_like(start)
        for member in tl.static_range(MEMBERS):
            ends += (ends[member] + tl.sum(counts[member]),)
            longest = tl.maximum(longest, ends[member + 1] - ends[member])
        offset = tl.atomic_add(words + _ENTRIES, ends[MEMBERS].to(tl.int64), sem="relaxed")
        if (longest > max_neighbours) | (offset + ends[MEMBERS] > room):
            tl.store(words + CROWDED, 1)
        else:
            tl.atomic_add(words + UNSETTLED, members, sem="relaxed")
            tl.atomic_max(words + _LONGEST, longest.to(tl.int64), sem="relaxed")
            cursors: tl.tuple = ()
            for member in tl.static_range(MEMBERS):
                begin, row, is_member = offset.to(tl.int32) + ends[member], rows[member], rows[member] >= 0
                number = (
                    tl.load(leaf_ranks + first + member, is_member, 0) - start if BY_TREE else first + member
                )
                key = read_key(scores, row, 1, is_member)
                tl.store(states + row, key, is_member)
                values = begin, offset + ends[member + 1], ~worst_key(key), row
                for note in tl.static_range(len(notes)):
                    tl.store(notes[note] + number, values[note], is_member)
                cursors += (begin + tl.cumsum(counts[member], 0) - counts[member],)
            if longest > 0:
                _meet(cursors, lists, search, LABELLED, True)
