"""Which boxes of a table a kept box suppresses, inside kernels."""

from typing import Any

from samebits.formulas import iou
from samebits.ops.box_iou.cpu.box_table import AREA
from samebits.ops.box_iou.cpu.rotated_table import intersection
from samebits.ops.nms import formulas
from samebits.ops.nms.formulas import IOS, IOU, PIXEL_IOU
from samebits.runtime.cpu import simd
from samebits.runtime.cpu.formulas import compiled
from samebits.runtime.cpu.jit import inlined

_parts, _by_ios, _by_pixels = map(
    compiled, (iou.intersection_and_union, formulas.suppresses_by_ios, formulas.suppresses_by_pixels)
)
_exceeds = compiled(formulas.exceeds)
_intersection_of, _pixel_parts = map(compiled, (iou.intersection_of, formulas.pixel_intersection_and_union))


@inlined
def suppresses(box: Any, others: Any, test: tuple[int, float]) -> Any:
    """For boxes whose areas come from their corners, and a threshold that only pixels may have negative.

    The IoU's formula guards its division, which then changes nothing. A positive intersection is at most
    either area, so the union is positive or NaN. Any other intersection gives a quotient that is not
    positive.
    """
    metric, threshold = test
    if metric == IOU:
        return simd.divide(*_parts(box, others)) > threshold
    return _by_ios(box, others, threshold) if metric == IOS else _by_pixels(box, others, threshold)


@inlined
def suppresses_rotated(box: Any, others: Any, test: tuple[int, float], has_corners: bool | None) -> Any:
    return _exceeds(box, others, intersection(box, others, has_corners), test[0] == IOS, test[1])


@inlined
def may_suppress(box: Any, hulls: Any, greatest_areas: Any, test: tuple[int, float]) -> Any:
    """Whether `box` may suppress any of the boxes that each of `hulls` holds. Its area is their least.

    Rounding is monotonic. So the intersection with any of them is at most that with the hull, and at most
    either area. With that bound and the least area, the denominator's formula gives at most that box's.
    And a quotient that rounds to more than the threshold t has a numerator of at least round(t * U).
    """
    metric, threshold = test
    part = _pixel_parts(box, hulls)[0] if metric == PIXEL_IOU else _intersection_of(box, hulls)
    part = simd.minimum(part, simd.minimum(greatest_areas, box[AREA]))
    whole = simd.minimum(hulls[AREA], box[AREA]) if metric == IOS else (hulls[AREA] + box[AREA]) - part
    return (part > 0.0) & (threshold * whole <= part)
