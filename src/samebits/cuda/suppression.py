"""The NMS engine: greedy suppression within each segment and label of a ranked table, in one launch.

A program owns one tile of consecutive ranks. It first finds which of its own boxes would suppress which.
Then, while earlier tiles settle one after another, it tests its boxes against those kept so far. When its
turn comes it settles its own, appends the survivors to the kept list and passes the turn on. So only the
settling is serial, memory is linear, and the host never waits between steps.

The kept list grows in place from the segment's first column: it never outruns the tiles that have settled.
"""

import torch
import triton
import triton.language as tl

from samebits.cuda import tile
from samebits.cuda.box_table import (
    COUNT,
    PROGRESS,
    TICKETS,
    BoxTable,
    get,
    header_of,
    locate,
    put,
    read_header,
)
from samebits.cuda.launch import Kernel, blocks
from samebits.cuda.scalars import from_bits, to_bits
from samebits.ops.options import KillTest

# A tile has 32 boxes for each warp. Small tiles start sooner, and large ones pass the turn on less often:
# on an H200, 4 warps save 10 µs at 303 boxes, and 8 save 65 µs at 10,615.
SMALL_TILE_WARPS, LARGE_TILE_WARPS = 4, 8
MOST_BOXES_IN_SMALL_TILES = 6000


def suppress(table: BoxTable, test: KillTest, limit: int) -> torch.Tensor:
    """Keep up to `limit` boxes of each segment, where `limit` is not 0. This uses the table up.

    Returns a value for each column, in which each segment has the sources it kept, best first and then -1.
    Their number is left in the segment's header.
    """
    kept = table.words.new_empty(table.columns)
    warps = SMALL_TILE_WARPS if table.longest <= MOST_BOXES_IN_SMALL_TILES else LARGE_TILE_WARPS
    _suppress_tiles.launch(
        (blocks(table.longest, 32 * warps), table.segments),
        warps,
        (table.words, kept),
        (table.columns, limit, *to_bits(test.threshold)),
        (table.wide, table.labelled, test.metric, warps),
    )
    return kept


@triton.jit
def _with_next_number(threshold: tl.tensor) -> tl.tuple:
    bits = threshold.to(tl.int64 if threshold.dtype == tl.float64 else tl.int32, bitcast=True)
    return threshold, (bits + 1).to(threshold.dtype, bitcast=True)


@triton.jit
def _read_progress(header: tl.tensor) -> tl.tuple:
    """The tiles settled and the boxes they kept, which are then safe to read."""
    word = tl.atomic_add(header + PROGRESS, 0, sem="acquire")
    return (word >> 32).to(tl.int32), word.to(tl.int32)


@triton.jit
def _publish_progress(header: tl.tensor, settled: tl.tensor, count: tl.tensor) -> None:
    tl.store(header + COUNT, count)
    tl.debug_barrier()  # one thread publishes what all have written
    tl.atomic_xchg(header + PROGRESS, settled.to(tl.int64) << 32 | count, sem="release")


@triton.jit
def _take_turn(
    header: tl.tensor,
    segment: tl.tuple,
    turn: tl.tensor,
    kept_sources: tl.tensor,
    limit: tl.tensor,
    thresholds: tl.tuple,
    LABELLED: tl.constexpr,
    METRIC: tl.constexpr,
    WARPS: tl.constexpr,
) -> None:
    start, size = turn * (32 * WARPS), segment[3]
    ranks = start + tl.arange(0, 32 * WARPS)
    sources = tl.load(segment[0] + ranks, ranks < size, -1)
    entries = get(segment, ranks, size, LABELLED)
    axes = tile.axes(WARPS)
    own, alive = tile.load(segment, start, axes, LABELLED)
    suppressors = tile.suppressors(segment, start, own, thresholds[0], axes, LABELLED, METRIC)

    count = tl.zeros_like(turn)
    tested = tl.zeros_like(turn)
    settled = tested - 1
    while (settled < turn) & (count < limit):
        settled, count = _read_progress(header)
        stop = tl.where(settled < turn, count - count % (2 * WARPS), count)  # whole steps until our turn
        if (tested < stop) & (count < limit):
            alive = tile.survive(segment, tested, stop, own, alive, thresholds, axes, LABELLED, METRIC)
            tested = stop

    if count < limit:
        kept = tile.settle(alive, suppressors, axes)
        places = count + tl.cumsum(kept, 0) - 1
        stored = (kept != 0) & (places < limit)
        put(segment, places, stored, entries, LABELLED)
        tl.store(kept_sources + places, sources, stored)
        _publish_progress(header, turn + 1, tl.minimum(count + tl.sum(kept), limit))


@Kernel
def _suppress_tiles(
    words: tl.tensor,
    kept_sources: tl.tensor,
    columns: tl.tensor,
    limit: tl.tensor,
    threshold_bits: tl.tensor,
    WIDE: tl.constexpr,
    LABELLED: tl.constexpr,
    METRIC: tl.constexpr,
    WARPS: tl.constexpr,
) -> None:
    # Programs start in this order. Dealing them out lets every segment begin before any fills the device.
    program = tl.program_id(1).to(tl.int64) * tl.num_programs(0) + tl.program_id(0)
    header = header_of(words, program % tl.num_programs(1))
    offset, size = read_header(header)
    if program // tl.num_programs(1) * (32 * WARPS) < size:
        segment = locate(words, columns, offset, size, WIDE, LABELLED)
        # Turns are drawn in the order programs start, so a program only waits for ones that are running.
        turn = tl.atomic_add(header + TICKETS, 1, sem="relaxed").to(tl.int32)
        ranks = turn * (32 * WARPS) + tl.arange(0, 32 * WARPS)
        tl.store(kept_sources + offset + ranks, -1, ranks < size)
        # A tile with nothing to do passes no turn on, but then no later tile waits for one.
        if (_read_progress(header)[1] < limit) & (tl.load(segment[0] + turn * (32 * WARPS)) >= 0):
            thresholds = _with_next_number(from_bits(threshold_bits, WIDE))
            _take_turn(
                header,
                segment,
                turn,
                kept_sources + offset,
                limit.to(tl.int32),
                thresholds,
                LABELLED,
                METRIC,
                WARPS,
            )
