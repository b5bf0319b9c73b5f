"""The exact test for the pairs of rotated boxes whose hulls meet."""

import triton
import triton.language as tl

from samebits.ops.box_iou.cuda.rotated_boxes import get_rotated, intersection
from samebits.ops.nms import formulas
from samebits.ops.nms.cuda.box_table import QUADRILATERALS, TILE, verdicts_of
from samebits.ops.nms.formulas import IOS
from samebits.runtime.cuda.bit_sets import lowest_bit, size_of
from samebits.runtime.cuda.formulas import compiled

_IOS, _TILE = tl.constexpr(IOS), tl.constexpr(TILE)
_exceeds = compiled(formulas.exceeds)


@triton.jit
def suppresses(
    segment: tl.tuple,
    better: tl.tensor,
    worse: tl.tensor,
    mask: tl.tensor,
    threshold: tl.tensor,
    METRIC: tl.constexpr,
    SHAPE: tl.constexpr,
) -> tl.tensor:
    """Of the boxes at those ranks, whatever their labels. False where masked."""
    _, _, numbers, _, pitch = segment
    a, b = get_rotated(numbers + better, pitch, mask), get_rotated(numbers + worse, pitch, mask)
    return _exceeds(a, b, intersection(a, b, SHAPE == QUADRILATERALS), METRIC == _IOS, threshold)


@triton.jit
def confirmed(
    segment: tl.tuple,
    ranks: tl.tuple,
    start: tl.tensor,
    candidates: tl.tuple,
    threshold: tl.tensor,
    METRIC: tl.constexpr,
    SHAPE: tl.constexpr,
) -> tl.tuple:
    """The sets of `pairs.candidates_of`, less the boxes that are not in fact suppressed.

    A suppressor that is already known to be suppressed needs no test. Each thread works through its own
    pairs, so the long formula runs as often as the busiest thread needs, and not once for each box.
    """
    pending: tl.tuple = ()
    count = tl.zeros_like(ranks[0])
    for number in tl.static_range(len(candidates)):
        word = tl.load(verdicts_of(segment, ranks[number]), candidates[number] != 0, 0, volatile=True)
        is_gone = ((word >> 32 & ~word) >> ranks[number] % _TILE & 1) != 0
        pending += (tl.where(is_gone, 0, candidates[number]),)
        count += size_of(pending[number])

    found = pending
    for _ in range(tl.max(count)):
        chosen, better, boxes = tl.zeros_like(count), ranks[0], pending[0]
        for number in tl.static_range(1, len(candidates)):
            chosen, better = tl.where(boxes == 0, number, chosen), tl.where(boxes == 0, ranks[number], better)
            boxes = tl.where(boxes == 0, pending[number], boxes)
        does = suppresses(segment, better, start + lowest_bit(boxes), boxes != 0, threshold, METRIC, SHAPE)
        left: tl.tuple = ()
        right: tl.tuple = ()
        for number in tl.static_range(len(candidates)):
            bit = tl.where(chosen == number, boxes & -boxes, 0)
            left += (pending[number] ^ bit,)
            right += (found[number] ^ tl.where(does, 0, bit),)
        pending, found = left, right
    return found
