"""The NMS engine: greedy suppression within each segment and label of a ranked table, in one launch.

A box is suppressed as soon as one of its suppressors is kept, and kept as soon as all are suppressed. That is
the greedy result in whatever order it is worked out, so the time goes by the longest chain of such waits and
not by the number of boxes.

A program takes a *part*: a tile of 32 consecutive ranks, or less of one if there are few. It goes through the
better ranks a stretch at a time, finds which of those suppressors would suppress which of its open boxes, and
polls their verdicts until none matters any more. Before the *frontier*, it takes only the kept ones.
"""

import torch
import triton
import triton.language as tl

from samebits.ops.nms.cuda import verdicts
from samebits.ops.nms.cuda.box_table import (
    COUNT,
    TICKETS,
    TILE,
    UPRIGHT,
    BoxTable,
    header_of,
    locate,
    read_header,
    verdicts_of,
)
from samebits.ops.nms.cuda.pairs import candidates_of
from samebits.ops.nms.cuda.rotated_pairs import confirmed
from samebits.ops.nms.params import OverlapThreshold
from samebits.runtime.cuda.bit_sets import lowest_bit, size_of
from samebits.runtime.cuda.launch import INTERPRETED, Kernel, blocks
from samebits.runtime.cuda.scalars import from_bits, to_bits

# On an H200, stretches of 512 take 12% longer at 20,000 boxes, and 16% less where a limit ends the work.
WARPS, SUPPRESSORS_PER_THREAD = 8, 4
MAX_PROGRAMS = 1024  # a program takes further parts when there are more
MAX_SPLIT_PROGRAMS = 0 if INTERPRETED else 264  # tiles are halved while that leaves no more parts than this
MIN_PART = 4
REGISTERS = 80  # for upright float32 boxes

_TILE, _MIN_PART = tl.constexpr(TILE), tl.constexpr(MIN_PART)


def suppress(
    table: BoxTable,
    test: OverlapThreshold,
    limit: int,
    kept: torch.Tensor,
    report: int = 0,
    claims: torch.Tensor | None = None,
) -> None:
    """Keep up to `limit` boxes of each segment, where `limit` is not 0. A table can be used once.

    `kept` has an int64 for each column. Each segment writes the sources it kept from its first column on,
    best first. Their number goes into its header, and to the address `report` unless that is 0.

    With `claims`, sources end in 32-bit rows, and each dropped row gets that of the first kept box that
    suppresses it.
    """
    segments, parts = table.segments, MAX_SPLIT_PROGRAMS // table.segments
    kinds = table.float64, table.labelled, test.metric, table.shape, claims is not None
    suppress_parts.launch(
        (programs_for(table.longest, segments), segments),
        WARPS,
        (table.words, kept, kept if claims is None else claims),
        (table.columns, table.longest, limit, report, parts, *to_bits(test.threshold)),
        (*kinds, *stretch_for(limit < table.longest and not table.shape)),
        None if table.float64 else REGISTERS,
    )


def programs_for(longest: int, segments: int) -> int:
    split = min(blocks(longest, MIN_PART), MAX_SPLIT_PROGRAMS // segments)
    return min(max(blocks(longest, TILE), split), MAX_PROGRAMS // segments + 1)


def stretch_for(ends_early: bool) -> tuple[int, int]:
    """The threads, and the suppressors of each."""
    return 32 * WARPS, blocks(SUPPRESSORS_PER_THREAD, 1 + ends_early)


@triton.jit
def _victims_of(boxes: tl.tensor, inner: tl.tensor) -> tl.tensor:
    """`inner` has, for each box of a tile, the set of those in the part that it would suppress."""
    return tl.reduce_or(tl.where((boxes >> tl.arange(0, _TILE) & 1) != 0, inner, 0), 0)


@triton.jit
def _await_suppressors(
    segment: tl.tuple,
    suppressors: tl.tuple,
    start: tl.tensor,
    candidates: tl.tuple,
    undecided: tl.tensor,
    is_last: tl.tensor,
) -> tl.tuple:
    """The sets undecided and kept, once no verdict matters any more.

    The last stretch has the part itself. Each warp follows the chains within that on its own, with no poll.
    """
    own = tl.zeros_like(candidates[0])
    outer: tl.tuple = ()
    for number in tl.static_range(len(candidates)):
        own |= tl.where(suppressors[number] >= start, candidates[number], 0)
        outer += (tl.where(suppressors[number] < start, candidates[number], 0),)
    inner = tl.zeros((_TILE,), tl.int32)
    if is_last:
        inner = tl.reduce_or(tl.reshape(own, (own.shape[0] // _TILE, _TILE)), 0)

    kept, waiting = tl.zeros_like(undecided), undecided
    while waiting != 0:
        words: tl.tuple = ()
        for number in tl.static_range(len(outer)):
            polled = (outer[number] & undecided) != 0
            words += (tl.load(verdicts_of(segment, suppressors[number]), polled, 0, volatile=True),)
        suppressed, pending = tl.zeros_like(own), tl.zeros_like(own)
        left: tl.tuple = ()
        for number in tl.static_range(len(outer)):
            bit = 1 << (suppressors[number] & (_TILE - 1))
            suppressed |= tl.where((words[number].to(tl.int32) & bit) != 0, outer[number], 0)
            left += (tl.where(((words[number] >> 32).to(tl.int32) & bit) != 0, 0, outer[number]),)
            pending |= left[number]
        alive, blocked = undecided & ~tl.reduce_or(suppressed, 0), tl.reduce_or(pending, 0)
        if is_last:
            free = alive & ~blocked & ~_victims_of(alive, inner)
            while free != 0:
                kept, alive = kept | free, alive & ~free & ~_victims_of(free, inner)
                free = alive & ~blocked & ~_victims_of(alive, inner)
        if alive != undecided:
            verdicts.publish(segment, start, undecided & ~alive, kept)
        outer, undecided, waiting = left, alive, alive & blocked
    return undecided, kept


@triton.jit
def _claim(
    claims: tl.tensor,
    segment: tl.tuple,
    suppressors: tl.tuple,
    tile: tl.tensor,
    candidates: tl.tuple,
    dropped: tl.tensor,
) -> None:
    """For boxes that this stretch has dropped. A better suppressor than the one that did may yet be kept."""
    claimed, pending = candidates, dropped
    while pending != 0:
        sets: tl.tuple = ()
        undecided = tl.zeros_like(candidates[0])
        for number in tl.static_range(len(candidates)):
            victims, bit = candidates[number] & dropped, 1 << (suppressors[number] & (_TILE - 1))
            word = tl.load(verdicts_of(segment, suppressors[number]), victims != 0, 0, volatile=True)
            sets += (tl.where((word.to(tl.int32) & bit) != 0, victims, 0),)
            undecided |= tl.where(((word >> 32).to(tl.int32) & bit) != 0, 0, victims)
        claimed, pending = sets, tl.reduce_or(undecided, 0)
    lanes, left = tl.arange(0, _TILE), dropped
    firsts = tl.zeros_like(lanes)
    while left != 0:
        bit, least = left & -left, tl.zeros_like(candidates[0]) + segment[3]
        for number in tl.static_range(len(candidates)):
            least = tl.where((claimed[number] & bit) != 0, tl.minimum(least, suppressors[number]), least)
        firsts, left = tl.where(lanes == lowest_bit(bit), tl.min(least), firsts), left ^ bit
    mask = (dropped >> lanes & 1) != 0
    rows = tl.load(segment[0] + tile + lanes, mask, 0).to(tl.int32)
    tl.store(claims + rows, tl.load(segment[0] + firsts, mask, 0).to(tl.int32), mask)


@triton.jit
def _decide(
    header: tl.tensor,
    claims: tl.tensor,
    segment: tl.tuple,
    start: tl.tensor,
    undecided: tl.tensor,
    limit: tl.tensor,
    threshold: tl.tensor,
    LABELLED: tl.constexpr,
    METRIC: tl.constexpr,
    SHAPE: tl.constexpr,
    CLAIMS: tl.constexpr,
    THREADS: tl.constexpr,
    SUPPRESSORS: tl.constexpr,
) -> tl.tuple:
    """The part's kept set, and the last frontier that it saw. It gives up if that has met the limit.

    Each kept box before the rank `first` has been met, or is among the listed from `taken` to `known`.
    """
    STRETCH: tl.constexpr = THREADS * SUPPRESSORS
    ROTATED: tl.constexpr = SHAPE != UPRIGHT
    tile, zero = start & -_TILE, tl.zeros_like(start)
    kept, first, taken, known, frontier, count = zero, zero, zero, zero, zero, zero
    while undecided != 0:
        if tile - first >= STRETCH:
            frontier, count = verdicts.read_frontier(header)
            if (frontier & -_TILE) - first > count - known:
                first, known = frontier & -_TILE, count
        if count >= limit:
            verdicts.publish(segment, start, undecided, zero)
            undecided = zero
        else:
            listed = (known - taken + _TILE - 1) & -_TILE  # so that the other ranks keep their lanes
            suppressors: tl.tuple = ()
            for number in tl.static_range(SUPPRESSORS):
                suppressors += (first - listed + number * THREADS + tl.arange(0, THREADS),)
            if listed != 0:
                suppressors = verdicts.with_listed(segment, suppressors, taken, known, listed)
            if listed + tile - first < THREADS:
                candidates = candidates_of(
                    segment, (suppressors[0],), tile, undecided, threshold, LABELLED, METRIC, ROTATED
                )
                candidates += (tl.zeros_like(suppressors[0]),) * (SUPPRESSORS - 1)
            else:
                candidates = candidates_of(
                    segment, suppressors, tile, undecided, threshold, LABELLED, METRIC, ROTATED
                )
            if ROTATED:
                candidates = confirmed(segment, suppressors, tile, candidates, threshold, METRIC, SHAPE)
            taken, first = tl.minimum(taken + STRETCH, known), first + tl.maximum(STRETCH - listed, 0)
            left, kept = _await_suppressors(segment, suppressors, start, candidates, undecided, tile < first)
            if CLAIMS:  # noqa: SIM102
                if (left | kept) != undecided:
                    _claim(claims, segment, suppressors, tile, candidates, undecided & ~left & ~kept)
            undecided = left
    return kept, frontier, count


@Kernel
def suppress_parts(
    words: tl.tensor,
    kept_sources: tl.tensor,
    claims: tl.tensor,
    columns: tl.tensor,
    longest: tl.tensor,
    limit: tl.tensor,
    report: tl.tensor,
    max_parts: tl.tensor,
    threshold_bits: tl.tensor,
    FLOAT64: tl.constexpr,
    LABELLED: tl.constexpr,
    METRIC: tl.constexpr,
    SHAPE: tl.constexpr,
    CLAIMS: tl.constexpr,
    THREADS: tl.constexpr,
    SUPPRESSORS: tl.constexpr,
) -> None:
    # Programs start in this order. Dealing them out lets every segment begin before any fills the device.
    program = tl.program_id(1) * tl.num_programs(0) + tl.program_id(0)
    header = header_of(words, program % tl.num_programs(1))
    offset, size = read_header(header)
    # Parts are drawn in order by running programs, so a program only waits for ones that are running.
    ticket = tl.atomic_add(header + TICKETS, 1, sem="relaxed").to(tl.int32)
    size, limit = tl.minimum(size, longest.to(tl.int32)), limit.to(tl.int32)
    segment, threshold = (
        locate(words, columns, offset, size, FLOAT64, LABELLED),
        from_bits(threshold_bits, FLOAT64),
    )
    lanes, width = tl.arange(0, _TILE), tl.zeros_like(size) + _TILE
    while (width > _MIN_PART) & (size <= width // 2 * max_parts.to(tl.int32)):
        width //= 2
    start = ticket * width
    while start < size:
        tile, stop = start & -_TILE, start + width
        is_own = (tile + lanes >= start) & (tile + lanes < tl.minimum(stop, size))
        sources = tl.load(segment[0] + tile + lanes, is_own, -1)
        boxes, part = tl.sum((sources >= 0).to(tl.int32) << lanes), verdicts.between(start, stop, tile)
        if boxes != part:
            verdicts.publish(segment, start, part & ~boxes, tl.zeros_like(boxes))
        kept, frontier, before = _decide(
            header,
            claims,
            segment,
            start,
            boxes,
            limit,
            threshold,
            LABELLED,
            METRIC,
            SHAPE,
            CLAIMS,
            THREADS,
            SUPPRESSORS,
        )
        if (before < limit) & ((kept != 0) | (stop >= size) | (stop % (THREADS * SUPPRESSORS) == 0)):
            # No newer frontier will do: now that this part is decided, that may lie past it.
            before += verdicts.await_count(segment, frontier, start, THREADS)
            places, count = before + size_of(kept & ~(-1 << lanes)), before + size_of(kept)
            if (before < limit) & ((stop >= size) | (count >= limit)):
                total = tl.minimum(count, limit)
                tl.store(report.to(tl.int64).to(tl.pointer_type(tl.int64)), total, report != 0)
                tl.store(header + COUNT, total)
            is_kept = ((kept >> lanes & 1) != 0) & (places < limit)
            tl.store(kept_sources + offset + places, sources, is_kept)
            verdicts.advance(header, segment, tile + lanes, places, is_kept, stop, count)
        start = size
        if (before < limit) & (tl.num_programs(0) * width < size):
            start = tl.atomic_add(header + TICKETS, 1, sem="relaxed").to(tl.int32) * width
