"""Whether one box suppresses another, by each metric. Boxes are those of `formulas.iou`."""

from samebits.formulas.iou import intersection_of, iou, ratio, smaller_of, union_of
from samebits.formulas.primitives import (
    Value,
    convert,
    divide_where,
    maximum,
    minimum,
    nan_unless,
    where,
)

# What NMS compares with its threshold: intersection over union, over the smaller area, or over the union of
# boxes whose sides count pixels and so are 1 longer.
IOU, IOS, PIXEL_IOU = range(3)


def from_pixels(x1: Value, y1: Value, x2: Value, y2: Value) -> Value:
    area = ((x2 - x1) + convert(1, x1)) * ((y2 - y1) + convert(1, x1))
    return x1, y1, x2, y2, nan_unless(area > float("-inf"), area)  # such a box overlaps nothing


def intersection_and_smaller(a: Value, b: Value) -> Value:
    return intersection_of(a, b), smaller_of(a, b)


def pixel_intersection_and_union(a: Value, b: Value) -> Value:
    width = maximum((minimum(a[2], b[2]) - maximum(a[0], b[0])) + convert(1, b[0]), 0.0)
    height = maximum((minimum(a[3], b[3]) - maximum(a[1], b[1])) + convert(1, b[0]), 0.0)
    intersection = width * height
    return intersection, union_of(a, b, intersection)


def suppresses(a: Value, b: Value, threshold: Value) -> Value:
    """`threshold` is in the boxes' type, rounded down, which decides as the float64 one would."""
    return iou(a, b) > threshold


def suppresses_by_ios(a: Value, b: Value, threshold: Value) -> Value:
    intersection, smaller = intersection_and_smaller(a, b)
    return divide_where((intersection > 0.0) & (smaller > 0.0), intersection, smaller) > threshold


def exceeds(a: Value, b: Value, intersection: Value, by_smaller: Value, threshold: Value) -> Value:
    """For rotated boxes, whose intersection is worked out apart."""
    return ratio(intersection, where(by_smaller, smaller_of(a, b), union_of(a, b, intersection))) > threshold


def suppresses_by_pixels(a: Value, b: Value, threshold: Value) -> Value:
    """MXNet's plain quotient: unless that is NaN, even boxes that lie apart exceed a negative threshold."""
    intersection, union = pixel_intersection_and_union(a, b)
    return (divide_where(intersection > 0.0, intersection, union) > threshold) & (
        (union > 0.0) | (union < 0.0)
    )
