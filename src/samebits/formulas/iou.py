"""Intersection over union. Each operation rounds once, in the order torchvision's CPU code uses.

A box is the tuple (x1, y1, x2, y2, area).
"""

from samebits.formulas.primitives import (
    Value,
    divide_where,
    half,
    maximum,
    minimum,
    nan_unless,
    where,
)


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


def intersection_of(a: Value, b: Value) -> Value:
    # One clamp is enough to keep the product from being positive when the boxes lie apart.
    width = maximum(minimum(a[2], b[2]) - maximum(a[0], b[0]), 0.0)
    return width * (minimum(a[3], b[3]) - maximum(a[1], b[1]))


def union_of(a: Value, b: Value, intersection: Value) -> Value:
    return (a[4] + b[4]) - intersection


def intersection_and_union(a: Value, b: Value) -> Value:
    intersection = intersection_of(a, b)  # rounded before the subtraction: no device may fuse the two
    return intersection, union_of(a, b, intersection)


def iou(a: Value, b: Value) -> Value:
    intersection, union = intersection_and_union(a, b)
    # An infinite intersection leaves no positive union, so the quotient is always a number.
    return divide_where((intersection > 0.0) & (union > 0.0), intersection, union)


def ratio(part: Value, whole: Value) -> Value:
    """Their quotient, or +0 unless both are positive and it is a number."""
    quotient = divide_where((part > 0.0) & (whole > 0.0), part, whole)
    return where(quotient > 0.0, quotient, 0.0)


def smaller_of(a: Value, b: Value) -> Value:
    return nan_unless(a[4] + b[4] > 0.0, minimum(a[4], b[4]))  # NaN if either is


def overlap(a: Value, b: Value, intersection: Value, by_smaller: Value, is_crowd: Value) -> Value:
    """By any metric. Where `b` is a crowd, the intersection is taken over the area of `a`."""
    whole = where(by_smaller, smaller_of(a, b), union_of(a, b, intersection))
    return ratio(intersection, nan_unless(a[4] + b[4] > 0.0, where(is_crowd, a[4], whole)))
