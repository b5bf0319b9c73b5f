"""Intersection over union. Each operation rounds once, in the order torchvision's CPU code uses.

A box is the tuple (x1, y1, x2, y2, area).
"""

from samebits.formulas.primitives import (
    Value,
    convert,
    divide_where,
    half,
    maximum,
    minimum,
    nan_unless,
    where,
)

# What NMS compares with its threshold: intersection over union, over the smaller area, or over the union of
# boxes whose sides count pixels and so are 1 longer.
IOU, IOS, PIXEL_IOU = range(3)


def make_box(x1: Value, y1: Value, x2: Value, y2: Value, area: Value) -> Value:
    # A NaN area makes every union NaN. So empty, inverted and NaN boxes overlap nothing, whatever a
    # device's minimum and maximum do with their corners.
    return x1, y1, x2, y2, nan_unless((x2 > x1) & (y2 > y1), area)


def from_xyxy(x1: Value, y1: Value, x2: Value, y2: Value) -> Value:
    return make_box(x1, y1, x2, y2, (x2 - x1) * (y2 - y1))


def from_xywh(x: Value, y: Value, width: Value, height: Value) -> Value:
    return make_box(x, y, x + width, y + height, width * height)


def from_cxcywh(x: Value, y: Value, width: Value, height: Value) -> Value:
    return make_box(x - half(width), y - half(height), x + half(width), y + half(height), width * height)


def from_pixels(x1: Value, y1: Value, x2: Value, y2: Value) -> Value:
    area = ((x2 - x1) + convert(1, x1)) * ((y2 - y1) + convert(1, x1))
    return x1, y1, x2, y2, nan_unless(area > float("-inf"), area)  # that value marks suppressed boxes


def intersection_of(a: Value, b: Value) -> Value:
    # One clamp is enough to keep the product from being positive when the boxes lie apart.
    width = maximum(minimum(a[2], b[2]) - maximum(a[0], b[0]), 0.0)
    return width * (minimum(a[3], b[3]) - maximum(a[1], b[1]))


def intersection_and_union(a: Value, b: Value) -> Value:
    intersection = intersection_of(a, b)  # rounded before the subtraction: no device may fuse the two
    return intersection, (a[4] + b[4]) - intersection


def intersection_and_smaller(a: Value, b: Value) -> Value:
    return intersection_of(a, b), nan_unless(a[4] + b[4] > 0.0, minimum(a[4], b[4]))  # NaN if either is


def pixel_intersection_and_union(a: Value, b: Value) -> Value:
    width = maximum((minimum(a[2], b[2]) - maximum(a[0], b[0])) + convert(1, b[0]), 0.0)
    height = maximum((minimum(a[3], b[3]) - maximum(a[1], b[1])) + convert(1, b[0]), 0.0)
    intersection = width * height
    return intersection, (a[4] + b[4]) - intersection


def iou(a: Value, b: Value) -> Value:
    intersection, union = intersection_and_union(a, b)
    # An infinite intersection leaves no positive union, so the quotient is always a number.
    return divide_where((intersection > 0.0) & (union > 0.0), intersection, union)


def suppresses(a: Value, b: Value, threshold: Value) -> Value:
    """`threshold` is in the boxes' type, rounded down, which decides as the float64 one would."""
    return iou(a, b) > threshold


def suppresses_by_ios(a: Value, b: Value, threshold: Value) -> Value:
    intersection, smaller = intersection_and_smaller(a, b)
    return divide_where((intersection > 0.0) & (smaller > 0.0), intersection, smaller) > threshold


def suppresses_by_pixels(a: Value, b: Value, threshold: Value) -> Value:
    """MXNet's plain quotient: unless that is NaN, even boxes that lie apart exceed a negative threshold."""
    intersection, union = pixel_intersection_and_union(a, b)
    return (divide_where(intersection > 0.0, intersection, union) > threshold) & (
        (union > 0.0) | (union < 0.0)
    )


def tie_share(a: Value, b: Value, value: Value) -> Value:
    """What `a` gets of a gradient that goes to the greater of `a` and `b`."""
    return where(a >= b, where(a > b, value, half(value)), 0.0)


def pair_gradient(a: Value, b: Value, upstream: Value) -> Value:
    """Whether the pair counts, and the gradient by each member of `a`, the five taken as independent."""
    union = intersection_and_union(a, b)[1]
    ratio = iou(a, b)
    counts = ratio > 0.0
    by_ratio = divide_where(counts, upstream, union)
    against_union = by_ratio * ratio
    by_intersection = by_ratio + against_union
    by_width = by_intersection * (minimum(a[3], b[3]) - maximum(a[1], b[1]))
    by_height = by_intersection * (minimum(a[2], b[2]) - maximum(a[0], b[0]))
    return counts, (
        -tie_share(a[0], b[0], by_width),
        -tie_share(a[1], b[1], by_height),
        tie_share(b[2], a[2], by_width),
        tie_share(b[3], a[3], by_height),
        -against_union,
    )


def gradient_as_xyxy(by: Value, x1: Value, y1: Value, x2: Value, y2: Value) -> Value:
    by_width, by_height = by[4] * (y2 - y1), by[4] * (x2 - x1)
    return by[0] - by_width, by[1] - by_height, by[2] + by_width, by[3] + by_height


def gradient_as_xywh(by: Value, x: Value, y: Value, width: Value, height: Value) -> Value:
    return by[0] + by[2], by[1] + by[3], by[2] + by[4] * height, by[3] + by[4] * width


def gradient_as_cxcywh(by: Value, x: Value, y: Value, width: Value, height: Value) -> Value:
    by_width, by_height = half(by[2] - by[0]) + by[4] * height, half(by[3] - by[1]) + by[4] * width
    return by[0] + by[2], by[1] + by[3], by_width, by_height
