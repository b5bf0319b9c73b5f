"""What one program of the NMS engine computes about its tile of boxes.

Tensors have the axes (row, warp, lane). The tile's box 32 * row + lane is held by that lane of every warp,
and each warp tests it against a different rival. So one load of a rival serves a pair for each row.
A set of the tile's boxes is an integer for each lane, with a bit for each row.
"""

import triton
import triton.language as tl

from samebits.cuda.box_table import get
from samebits.cuda.formulas import iou
from samebits.formulas.iou import IOS, IOU, PIXEL_IOU

_IOU, _IOS, _PIXEL_IOU = map(tl.constexpr, (IOU, IOS, PIXEL_IOU))
_intersection_and_union, _intersection_and_smaller = iou.intersection_and_union, iou.intersection_and_smaller
_by_iou, _by_ios, _by_pixels = iou.suppresses, iou.suppresses_by_ios, iou.suppresses_by_pixels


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
def _suppresses(rival: tl.tuple, own: tl.tuple, threshold: tl.tensor, METRIC: tl.constexpr) -> tl.tensor:
    if METRIC == _IOU:
        overlaps = _by_iou(rival, own, threshold)
    elif METRIC == _IOS:
        overlaps = _by_ios(rival, own, threshold)
    else:
        overlaps = _by_pixels(rival, own, threshold)
    return overlaps & (rival[5] == own[5])


@triton.jit
def suppressors(
    segment: tl.tuple,
    start: tl.tensor,
    own: tl.tuple,
    threshold: tl.tensor,
    axes: tl.tuple,
    LABELLED: tl.constexpr,
    METRIC: tl.constexpr,
) -> tl.tensor:
    """Bit b says that the tile's box 32 * warp + b outranks and would suppress box 32 * row + lane."""
    row, warp, lane = axes
    matrix = tl.zeros_like(row + warp + lane)
    for bit in range(32):
        rival = get(segment, start + 32 * warp + bit, segment[3], LABELLED)
        matrix |= _suppresses(rival, own, threshold, METRIC).to(tl.int32) << bit
    return matrix & tl.where(warp < row, -1, tl.where(warp == row, ~(-1 << lane), 0))


@triton.jit
def _bracket(rival: tl.tuple, own: tl.tuple, thresholds: tl.tuple, METRIC: tl.constexpr) -> tl.tuple:
    """Whether `rival` surely suppresses each box, and whether it may. Dividing would double the work.

    Rounding is monotonic. So with t' the number after the threshold t, I > round(t' * U) means I/U > t',
    which rounds to more than t; and I < round(t * U) means I/U < t.
    """
    threshold, next_up = thresholds
    if METRIC == _PIXEL_IOU:  # whose U and t can be negative
        does = _suppresses(rival, own, threshold, METRIC)
        may = does
    else:
        part, whole = (
            _intersection_and_union(rival, own) if METRIC == _IOU else _intersection_and_smaller(rival, own)
        )
        does = (part > next_up * whole) & (rival[5] == own[5])
        may = (part >= threshold * whole) & (rival[5] == own[5])
    return does, may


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
    METRIC: tl.constexpr,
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
        first_does, first_may = _bracket(first, own, thresholds, METRIC)
        second_does, second_may = _bracket(second, own, thresholds, METRIC)
        alive &= ~_as_set(first_does | second_does, row)
        doubtful |= _as_set(first_may | second_may, row)
        first, second = third, fourth
    if _any(alive & doubtful):
        for column in range(start, stop, warps):
            rival = get(segment, warp + column, stop, LABELLED)
            alive &= ~_as_set(_suppresses(rival, own, thresholds[0], METRIC), row)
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
