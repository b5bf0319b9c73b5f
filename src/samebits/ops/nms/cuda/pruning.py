"""Decides most boxes of a large input in a few rounds over a tree, since the engine's work is quadratic.

A round keeps each undecided box that no better undecided box would suppress, and then drops those that the
newly kept suppress. Both are greedy's own verdicts, and they leave the rest an NMS problem of its own.

Both steps are one search: for a better box that is marked and would suppress this one. A box that finds
none marks itself for the next search. A mark is a rank under the number of the search, counted downwards. So
newer marks replace older ones, and nothing is ever cleared.
"""

import torch
import triton.language as tl

from samebits.ops.box_iou.cuda import rotated_boxes
from samebits.ops.nms.cuda import searching, tree
from samebits.ops.nms.cuda.box_table import BoxTable, get, locate, new_table, open_image, put
from samebits.ops.nms.cuda.claiming import claim
from samebits.ops.nms.cuda.searching import RANK_BITS
from samebits.ops.nms.cuda.suppression import suppress
from samebits.ops.nms.cuda.verdicts import was_kept
from samebits.ops.nms.params import OverlapThreshold
from samebits.runtime.cuda import memory
from samebits.runtime.cuda.launch import Kernel, blocks
from samebits.runtime.cuda.memory import mailbox
from samebits.runtime.cuda.results import scratch
from samebits.runtime.cuda.scalars import from_bits, to_bits

MAX_BOXES_LEFT = 16_000  # the engine takes these sooner than another round would
MIN_PROGRESS = 0.125  # less means long chains, which suit the engine better
MAX_ROUNDS = 60  # their searches are counted in 7 bits
SEARCHING_BLOCK, COPYING_BLOCK = 32, 256


def through_tree(
    table: BoxTable, test: OverlapThreshold, limit: int, claims: torch.Tensor | None
) -> torch.Tensor:
    """The sources that a table of one segment keeps. `claims` are those of `suppress`."""
    words, size, hulls = table.words, table.columns, tree.build(table)
    is_kept, is_open, left = _prune(table, test, hulls)
    grid, kinds = (blocks(size, COPYING_BLOCK), 1), (table.float64, table.labelled)
    if left:
        rest, rows = new_table(1, left, left, *kinds, words, table.shape), rotated_boxes.ROWS
        tensors = rest.words, words, is_open, is_open.cumsum(0, dtype=torch.int32)
        _copy_open.launch(grid, 8, tensors, (size, left), (*kinds, rows if table.shape else 5, COPYING_BLOCK))
        suppress(rest, test, left, scratch(words, left))
        _note_kept.launch(
            (blocks(left, COPYING_BLOCK), 1), 8, (is_kept, rest.words), (left,), (COPYING_BLOCK,)
        )
    if claims is not None:
        claim(claims, is_kept, table, test, hulls)
    kept, count = scratch(words, limit), mailbox(words.get_device())
    tensors = kept, words, is_kept, is_kept.cumsum(0, dtype=torch.int32)
    _write_kept.launch(grid, 8, tensors, (size, limit, count.address), (COPYING_BLOCK,))
    return kept.resize_(count.collect(words.get_device()))


def _prune(
    table: BoxTable, test: OverlapThreshold, hulls: tree.Tree
) -> tuple[torch.Tensor, torch.Tensor, int]:
    """A flag for each rank that is known to be kept, one for each still undecided, and how many those are."""
    (nodes, ranks, top, room), size = hulls, table.columns
    lengths = [2 * room, size, size, MAX_ROUNDS]
    marks, is_kept, is_open, counts = ranks.new_zeros(sum(lengths), dtype=torch.int32).split_with_sizes(
        lengths
    )
    tensors = (
        marks,
        is_kept,
        is_open,
        counts,
        scratch(ranks, 2 * size, torch.int32),
        nodes,
        ranks,
        table.words,
    )
    left = size
    for number in range(2 * MAX_ROUNDS + 1):  # with no box marked, search 0 marks all that take part
        _search.launch(
            (blocks(left, SEARCHING_BLOCK), 1),
            1,
            tensors,
            (number, left, size, top, room, *to_bits(test.threshold)),
            (table.float64, table.labelled, test.metric, table.shape, SEARCHING_BLOCK),
        )
        if number and number % 2 == 0:
            before, left = left, memory.read_count(counts, number // 2 - 1)
            if left <= MAX_BOXES_LEFT or left > (1 - MIN_PROGRESS) * before:
                break
    return is_kept, is_open, left


@Kernel
def _search(
    marks: tl.tensor,
    is_kept: tl.tensor,
    is_open: tl.tensor,
    counts: tl.tensor,
    lists: tl.tensor,
    nodes: tl.tensor,
    ranks: tl.tensor,
    words: tl.tensor,
    number: tl.tensor,
    count: tl.tensor,
    size: tl.tensor,
    top: tl.tensor,
    room: tl.tensor,
    threshold_bits: tl.tensor,
    FLOAT64: tl.constexpr,
    LABELLED: tl.constexpr,
    METRIC: tl.constexpr,
    SHAPE: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Each round leaves its undecided leaves in one of two lists, for the next."""
    segment, number = locate(words, size, 0, size, FLOAT64, LABELLED), number.to(tl.int32)
    form, rounds = (top.to(tl.int32), room.to(tl.int32)), (number - 1) >> 1
    slots = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    leaf = tl.where(slots < count, slots, 0)
    if rounds > 0:
        leaf = tl.load(lists + (rounds & 1) * size + leaf)
    rank = tl.load(ranks + leaf).to(tl.int32)
    clear = (slots < count) & (tl.load(segment[0] + rank) >= 0) & (tl.load(is_kept + rank) == 0)
    bar, threshold = (-number << RANK_BITS) + rank, from_bits(threshold_bits, FLOAT64)
    own_marks, walking = marks + number % 2 * room, clear & (number > 0)
    clear &= bar == searching.find_suppressor(
        segment, nodes, own_marks, form, leaf, rank, bar, walking, threshold, LABELLED, METRIC, SHAPE, False
    )
    flags = clear.to(tl.int32)
    if number % 2 == 1:
        tl.store(is_kept + rank, flags, clear)
    elif number > 0:
        tl.store(is_open + rank, flags, slots < count)
        first = tl.atomic_add(counts + rounds, tl.sum(flags), sem="relaxed")
        tl.store(lists + (~rounds & 1) * size + first + tl.cumsum(flags, 0) - 1, leaf, clear)
    searching.mark(marks + (number + 1) % 2 * room, form, leaf, bar - 2**RANK_BITS, clear)


@Kernel
def _copy_open(
    rest: tl.tensor,
    words: tl.tensor,
    is_open: tl.tensor,
    totals: tl.tensor,
    size: tl.tensor,
    left: tl.tensor,
    FLOAT64: tl.constexpr,
    LABELLED: tl.constexpr,
    ROWS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Into a table whose sources are their ranks."""
    source, target = (
        locate(words, size, 0, size, FLOAT64, LABELLED),
        open_image(rest, left, left, FLOAT64, LABELLED),
    )
    ranks = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    mask = tl.load(is_open + ranks, ranks < size, 0) != 0
    places = tl.load(totals + ranks, mask, 0) - 1
    put(target, places, mask, get(source, tl.where(mask, ranks, size), size, LABELLED), ranks, LABELLED)
    for row in tl.static_range(5, ROWS):
        tl.store(target[2] + row * left + places, tl.load(source[2] + row * size + ranks, mask), mask)


@Kernel
def _note_kept(is_kept: tl.tensor, rest: tl.tensor, size: tl.tensor, BLOCK: tl.constexpr) -> None:
    segment, places = (
        locate(rest, size, 0, size, False, False),
        tl.program_id(0) * BLOCK + tl.arange(0, BLOCK),
    )
    mask = was_kept(segment, places, places < size)
    tl.store(is_kept + tl.load(segment[0] + places, mask, 0), 1, mask)


@Kernel
def _write_kept(
    kept: tl.tensor,
    words: tl.tensor,
    is_kept: tl.tensor,
    totals: tl.tensor,
    size: tl.tensor,
    limit: tl.tensor,
    report: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    if tl.program_id(0) == 0:
        count = tl.minimum(tl.load(totals + size - 1), limit)
        tl.store(report.to(tl.int64).to(tl.pointer_type(tl.int64)), count)
    ranks = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    total = tl.load(totals + ranks, ranks < size, 0)
    mask = (tl.load(is_kept + ranks, ranks < size, 0) != 0) & (total <= limit)
    tl.store(kept + total - 1, tl.load(locate(words, size, 0, size, False, False)[0] + ranks, mask), mask)
