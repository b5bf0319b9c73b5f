"""The options of NMS, checked and in the exact form that both back ends take."""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from samebits.core.arrays import FLOATS, NARROW_FLOATS
from samebits.core.options import by_smaller_area, next_number, real_number, rounded, whole_number
from samebits.formulas import order
from samebits.ops.nms.formulas import IOS, IOU

MAX_BOXES = 2**24


class KeyRange(NamedTuple):
    """The score keys that take part, both ends included. See `formulas.order`."""

    first: int
    last: int


class OverlapThreshold(NamedTuple):
    """A kept box suppresses another if this metric of `formulas` is greater than the threshold."""

    metric: int
    threshold: float  # exact in the type of the arithmetic


EVERY_KEY = KeyRange(-(2**63), 2**63 - 1)
NO_KEY = KeyRange(1, 0)


def checked_options(
    iou_threshold: Any, score_threshold: Any, max_output: Any, metric: Any, float64: bool, score_dtype: str
) -> tuple[OverlapThreshold, KeyRange, int]:
    test = overlap_threshold("iou_threshold", iou_threshold, metric, float64)
    passing = passing_keys("score_threshold", score_threshold, score_dtype)
    return (
        test,
        passing,
        MAX_BOXES if max_output is None else min(whole_number("max_output", max_output), MAX_BOXES),
    )


def overlap_threshold(name: str, threshold: Any, metric: Any, float64: bool) -> OverlapThreshold:
    """The threshold is rounded down to the type of the box arithmetic: float64 if `float64`, else float32.

    No number of that type lies between the two, so `iou > threshold` has the same answer for both.
    """
    code = IOS if by_smaller_area(metric) else IOU
    return _overlap_threshold(name, real_number(name, threshold), code, float64)


@functools.lru_cache(maxsize=256)
def before_rounding(test: OverlapThreshold) -> OverlapThreshold:
    """The float32 `test` for a float64 IoU: that exceeds the result just if its float32 exceeds `test`."""
    midpoint = (test.threshold + next_number(test.threshold, 2, False)) / 2
    rounds_down = rounded((midpoint,))[0] == test.threshold
    return OverlapThreshold(test.metric, midpoint if rounds_down else math.nextafter(midpoint, 0))


def passing_keys(name: str, value: Any, score_dtype: str) -> KeyRange:
    """The keys of the scores that are greater than the threshold `value`, which may be None."""
    return EVERY_KEY if value is None else _keys_above(real_number(name, value), score_dtype)


@functools.lru_cache(maxsize=256)
def _overlap_threshold(name: str, threshold: float, metric: int, float64: bool) -> OverlapThreshold:
    if threshold < 0:
        raise ValueError(f"{name} must be 0 or more, got {threshold}")
    threshold = abs(float(min(threshold, 1)))  # no IoU is greater than 1, and -0 becomes +0
    if not float64:
        with np.errstate(under="ignore"):
            nearest = np.float32(threshold)
            threshold = float(np.nextafter(nearest, np.float32(0)) if float(nearest) > threshold else nearest)
    return OverlapThreshold(metric, threshold)


@functools.lru_cache(maxsize=256)
def _keys_above(threshold: float, score_dtype: str) -> KeyRange:
    if score_dtype in FLOATS:
        narrow = score_dtype in NARROW_FLOATS
        key = order.float32_key if narrow else order.float64_key
        with np.errstate(over="ignore", under="ignore"):
            ends = np.array([math.inf, float(threshold)], "f4" if narrow else "f8")
        infinity, rounded = ends.view("i4" if narrow else "i8").tolist()
        return KeyRange(key(infinity), key(rounded) - 1)  # NaN ranks before +inf, so it never passes
    lowest = 0 if score_dtype == "uint64" else -(2**63)
    if threshold < lowest:
        return EVERY_KEY
    if threshold >= lowest + 2**64 - 1:
        return NO_KEY
    # Integer keys count down from the last one, which belongs to the lowest value.
    return KeyRange(EVERY_KEY.first, EVERY_KEY.last - (math.floor(threshold) + 1 - lowest))
