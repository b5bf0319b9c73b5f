"""The gradient of IoU. IoU itself is in `formulas.iou`, since NMS needs it too."""

from samebits.formulas.iou import intersection_and_union, iou
from samebits.formulas.primitives import (
    Value,
    divide_where,
    half,
    maximum,
    minimum,
    where,
)


def tie_contribution(a: Value, b: Value, value: Value) -> Value:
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
        -tie_contribution(a[0], b[0], by_width),
        -tie_contribution(a[1], b[1], by_height),
        tie_contribution(b[2], a[2], by_width),
        tie_contribution(b[3], a[3], by_height),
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
