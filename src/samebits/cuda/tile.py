"""What one program of the NMS engine computes about its tile of boxes.

Tensors have the axes (row, warp, lane). The tile's box 32 * row + lane is held by that lane of every warp,
and each warp tests it against a different rival. So one load of a rival serves a pair for each row.
A set of the tile's boxes is an integer for each lane, with a bit for each row.
"""

import triton
import triton.language as tl

from samebits.cuda.box_table import get
from samebits.cuda.formulas import iou

_intersection_and_union, _suppresses = iou.intersection_and_union, iou.suppresses


@triton.jit
def axes(WARPS: tl.constexpr) -> tl.tuple:
    return (
        tl.arange(0, WARPS)[:, None, None],
        tl.arange(0, WARPS)[None, :, None],
        tl.arange(0, 32)[None, None, :],
    )


@triton.jit
def _as_set(flags: tl.tensor, row: tl.tensor) -> tl.tensor:
    return tl.sum(flags.to(tl.int32) << row, 0, keep_dims=True)


@triton.jit
def _any(sets: tl.tensor) -> tl.tensor:
    return tl.max(tl.max(tl.max(sets, 2), 1), 0) != 0  # axis by axis, which moves the least between threads


@triton.jit
def load(segment: tl.tuple, start: tl.tensor, axes: tl.tuple, LABELLED: tl.constexpr) -> tl.tuple:
    """The tile's entries, and for each warp the set of those that take part."""
    row, warp, lane = axes
    sources, size = segment[0], segment[3]
    # The shape of a load decides how Triton spreads all that follows over threads. One load of all rows
    # would let it put rows, not rivals, on the warps.
    first_row = tl.broadcast_to(start + lane, (1, warp.shape[1], 32))
    own = get(segment, first_row, size, LABELLED)
    takes_part = tl.zeros_like(first_row)
    for number in tl.static_range(row.shape[0]):
        ranks = first_row + 32 * number
        part = get(segment, ranks, size, LABELLED)
        own = (
            tl.where(row == number, part[0], own[0]),
            tl.where(row == number, part[1], own[1]),
            tl.where(row == number, part[2], own[2]),
            tl.where(row == number, part[3], own[3]),
            tl.where(row == number, part[4], own[4]),
            tl.where(row == number, part[5], own[5]),
        )
        takes_part |= (tl.load(sources + ranks, ranks < size, -1) >= 0).to(tl.int32) << number
    return own, takes_part


@triton.jit
def suppressors(
    segment: tl.tuple,
    start: tl.tensor,
    own: tl.tuple,
    threshold: tl.tensor,
    axes: tl.tuple,
    LABELLED: tl.constexpr,
) -> tl.tensor:
    """Bit b says that the tile's box 32 * warp + b outranks and would suppress box 32 * row + lane."""
    row, warp, lane = axes
    matrix = tl.zeros_like(row + warp + lane)
    for bit in range(32):
        rival = get(segment, start + 32 * warp + bit, segment[3], LABELLED)
        matrix |= (_suppresses(rival, own, threshold) & (rival[5] == own[5])).to(tl.int32) << bit
    return matrix & tl.where(warp < row, -1, tl.where(warp == row, ~(-1 << lane), 0))


@triton.jit
def _bracket(rival: tl.tuple, own: tl.tuple, thresholds: tl.tuple) -> tl.tuple:
    """Whether `rival` surely suppresses each box, and whether it may. Dividing would double the work.

    Rounding is monotonic. So with t' the number after the threshold t, I > round(t' * U) means I/U > t',
    which rounds to more than t; and I < round(t * U) means I/U < t.
    """
    threshold, next_up = thresholds
    intersection, union = _intersection_and_union(rival, own)
    same_label = rival[5] == own[5]
    return (intersection > next_up * union) & same_label, (intersection >= threshold * union) & same_label


@triton.jit
def survive(
    segment: tl.tuple,
    start: tl.tensor,
    stop: tl.tensor,
    own: tl.tuple,
    alive: tl.tensor,
    thresholds: tl.tuple,
    axes: tl.tuple,
    LABELLED: tl.constexpr,
) -> tl.tensor:
    """Which `alive` boxes survive each warp's share of the kept boxes from `start` to `stop`."""
    row, warp, _ = axes
    warps: tl.constexpr = warp.shape[1]
    doubtful = tl.zeros_like(alive)
    first = get(segment, warp + start, stop, LABELLED)
    second = get(segment, warp + start + warps, stop, LABELLED)
    for ahead in range(start + 2 * warps, stop + 2 * warps, 2 * warps):
        # The next two rivals are on their way from memory while these two are tested.
        third = get(segment, warp + ahead, stop, LABELLED)
        fourth = get(segment, warp + ahead + warps, stop, LABELLED)
        first_does, first_may = _bracket(first, own, thresholds)
        second_does, second_may = _bracket(second, own, thresholds)
        alive &= ~_as_set(first_does | second_does, row)
        doubtful |= _as_set(first_may | second_may, row)
        first, second = third, fourth
    if _any(alive & doubtful):
        for column in range(start, stop, warps):
            rival = get(segment, warp + column, stop, LABELLED)
            alive &= ~_as_set(_suppresses(rival, own, thresholds[0]) & (rival[5] == own[5]), row)
    return alive


@triton.jit
def settle(alive: tl.tensor, suppressors: tl.tensor, axes: tl.tuple) -> tl.tensor:
    """1 for each box that is kept and 0 for the others, in rank order.

    Repeats "kept = alive in every warp, and no kept box suppresses it" until nothing changes. Each round
    makes at least one more rank final, and the only fixed point is the greedy result.
    """
    row, warp, lane = axes
    candidates = ~tl.reduce_or(~alive, 1, keep_dims=True)
    kept = candidates
    changed = _any(kept)  # assigned last: Triton crashes on a tensor carried after a value it never reads
    while changed:
        rivals = tl.sum((kept >> warp & 1) << lane, 2, keep_dims=True)
        found = candidates & ~tl.reduce_or(_as_set((suppressors & rivals) != 0, row), 1, keep_dims=True)
        changed = _any(found ^ kept)
        kept = found
    return tl.reshape(kept >> warp & 1, 32 * warp.shape[1])
