"""Which boxes suppress which, inside kernels. A set of a tile's boxes is an int32 with a bit for each."""

import triton
import triton.language as tl

from samebits.formulas import iou
from samebits.ops.box_iou.cuda.rotated_boxes import hulls_meet
from samebits.ops.nms import formulas
from samebits.ops.nms.cuda.box_table import get
from samebits.ops.nms.formulas import IOS, IOU, PIXEL_IOU
from samebits.runtime.cuda.bit_sets import lowest_bit
from samebits.runtime.cuda.formulas import compiled

_IOU, _IOS, _PIXEL_IOU = map(tl.constexpr, (IOU, IOS, PIXEL_IOU))
_intersection_and_union, _intersection_and_smaller = map(
    compiled, (iou.intersection_and_union, formulas.intersection_and_smaller)
)
_pixel_intersection_and_union = compiled(formulas.pixel_intersection_and_union)
_by_iou, _by_ios, _by_pixels = map(
    compiled, (formulas.suppresses, formulas.suppresses_by_ios, formulas.suppresses_by_pixels)
)


@triton.jit
def overlaps(suppressor: tl.tuple, own: tl.tuple, threshold: tl.tensor, METRIC: tl.constexpr) -> tl.tensor:
    if METRIC == _IOU:
        exceeds = _by_iou(suppressor, own, threshold)
    elif METRIC == _IOS:
        exceeds = _by_ios(suppressor, own, threshold)
    else:
        exceeds = _by_pixels(suppressor, own, threshold)
    return exceeds


@triton.jit
def _bracket(suppressor: tl.tuple, own: tl.tuple, threshold: tl.tensor, METRIC: tl.constexpr) -> tl.tuple:
    """Whether `suppressor` surely suppresses `own`, and whether it may. Dividing would double the work.

    Rounding is monotonic. So with t' the number after the threshold t, I > round(t' * U) means I/U > t',
    which rounds to more than t; and I < round(t * U) means I/U < t.
    """
    if METRIC == _IOU:
        part, whole = _intersection_and_union(suppressor, own)
    elif METRIC == _IOS:
        part, whole = _intersection_and_smaller(suppressor, own)
    else:
        part, whole = _pixel_intersection_and_union(suppressor, own)
    bits = threshold.to(tl.int64 if threshold.dtype == tl.float64 else tl.int32, bitcast=True)
    does, may = part > (bits + 1).to(threshold.dtype, bitcast=True) * whole, part >= threshold * whole
    if METRIC == _PIXEL_IOU:  # only here can U be 0 or less, or t be negative
        does, may = does & (whole > 0.0) & (bits >= 0), may | (bits < 0)
    return does & (suppressor[5] == own[5]), may & (suppressor[5] == own[5])


@triton.jit
def candidates_of(
    segment: tl.tuple,
    ranks: tl.tuple,
    start: tl.tensor,
    boxes: tl.tensor,
    threshold: tl.tensor,
    LABELLED: tl.constexpr,
    METRIC: tl.constexpr,
    ROTATED: tl.constexpr,
) -> tl.tuple:
    """For each suppressor, the set of `boxes`, in the tile at `start`, that it outranks and would suppress.

    A thread has one from each of `ranks`. For rotated boxes the sets have all whose hulls meet.
    """
    SUPPRESSORS: tl.constexpr = len(ranks)
    suppressors: tl.tuple = ()
    for number in tl.static_range(SUPPRESSORS):
        suppressors += (get(segment, ranks[number], segment[3], LABELLED),)

    sets = ((tl.zeros_like(ranks[0]), tl.zeros_like(ranks[0])),) * SUPPRESSORS
    while boxes != 0:
        bit, own = boxes & -boxes, get(segment, start + lowest_bit(boxes), None, LABELLED)
        grown: tl.tuple = ()
        for number in tl.static_range(SUPPRESSORS):
            sure, likely = sets[number]
            if ROTATED:
                does = hulls_meet(suppressors[number], own) & (suppressors[number][5] == own[5])
                may = does
            else:
                does, may = _bracket(suppressors[number], own, threshold, METRIC)
            grown += ((tl.where(does, sure | bit, sure), tl.where(may, likely | bit, likely)),)
        sets, boxes = grown, boxes ^ bit

    found: tl.tuple = ()
    borderline: tl.tuple = ()
    any_borderline = tl.zeros_like(ranks[0])
    for number in tl.static_range(SUPPRESSORS):
        place = ranks[number] - start
        outranked = tl.where(place < 0, -1, -2 << tl.minimum(tl.maximum(place, 0), 31))
        found += (sets[number][0] & outranked,)
        borderline += (sets[number][1] & ~sets[number][0] & outranked,)
        any_borderline |= borderline[number]
    if not ROTATED:
        unsettled = tl.reduce_or(any_borderline, 0)
        while unsettled != 0:
            bit, own = unsettled & -unsettled, get(segment, start + lowest_bit(unsettled), None, LABELLED)
            settled: tl.tuple = ()
            for number in tl.static_range(SUPPRESSORS):
                exceeds = overlaps(suppressors[number], own, threshold, METRIC)
                settled += (found[number] | tl.where(exceeds, borderline[number] & bit, 0),)
            found, unsettled = settled, unsettled ^ bit
    return found
