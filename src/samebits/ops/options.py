"""Checks scalar options and turns them into the exact form that both back ends take."""

import functools
import math
import operator
from collections.abc import Callable
from numbers import Real
from typing import Any, NamedTuple, TypeVar

import numpy as np

from samebits.formulas import coding, iou, order
from samebits.ops.operands import FLOATS, NARROW_FLOATS

R = TypeVar("R")
_CONSTANTS = frozenset({bool, int, float, str, type(None)})
_METRICS = {"iou": iou.IOU, "ios": iou.IOS}


class KeyRange(NamedTuple):
    """The score keys that take part, both ends included. See `formulas.order`."""

    first: int
    last: int


class KillTest(NamedTuple):
    """A kept box suppresses another if this metric of `formulas.iou` is greater than the threshold."""

    metric: int
    threshold: float  # exact in the type of the arithmetic


EVERY_KEY = KeyRange(-(2**63), 2**63 - 1)
NO_KEY = KeyRange(1, 0)


def remembered(check: Callable[..., R]) -> Callable[..., R]:
    """Skip a check that has passed before, for arguments that cannot have changed since."""
    cached = functools.lru_cache(maxsize=256, typed=True)(check)

    def checked(*arguments: Any) -> R:
        for value in arguments:
            if type(value) not in _CONSTANTS and not (
                isinstance(value, tuple) and {*map(type, value)} == {int}
            ):
                return check(*arguments)
        return cached(*arguments)

    return checked


def real_number(name: str, value: Any) -> float:
    """A Python int or float, not NaN, from a number or an array with no dimensions."""
    if type(value) is not float:
        if getattr(value, "ndim", None) == 0:
            value = value.item()
        if isinstance(value, bool) or not isinstance(value, Real):
            raise TypeError(f"{name} must be a real number, got {type(value).__name__}")
        if isinstance(value, int):  # kept exact, to be compared with integer scores
            return value if value.bit_length() < 1024 else (math.inf if value > 0 else -math.inf)
        value = float(value)
    if math.isnan(value):
        raise ValueError(f"{name} must be a number, got nan")
    return value


def flag(name: str, value: Any) -> bool:
    if value is True or value is False:
        return value
    if not isinstance(value, (int, np.integer, np.bool_)) or value not in (0, 1):
        raise TypeError(f"{name} must be True or False, got {value!r}")
    return bool(value)


def box_format(fmt: Any) -> int:
    if not isinstance(fmt, str) or fmt not in coding.FORMATS:
        raise ValueError(f"fmt must be 'xyxy', 'xywh' or 'cxcywh', got {fmt!r}")
    return coding.FORMATS.index(fmt)


def integer(name: str, value: Any) -> int:
    try:
        if isinstance(value, bool):
            raise TypeError
        return operator.index(value)
    except TypeError:
        raise TypeError(f"{name} must be an integer, got {type(value).__name__}") from None


def whole_number(name: str, value: Any) -> int:
    """A Python int that is not negative."""
    number = integer(name, value)
    if number < 0:
        raise ValueError(f"{name} must be 0 or more, got {number}")
    return number


def kill_test(name: str, threshold: Any, metric: Any, wide: bool) -> KillTest:
    """The threshold is rounded down to the type of the box arithmetic: float64 if `wide`, else float32.

    No number of that type lies between the two, so `iou > threshold` has the same answer for both.
    """
    if not isinstance(metric, str) or metric not in _METRICS:
        raise ValueError(f"metric must be 'iou' or 'ios', got {metric!r}")
    return _kill_test(name, real_number(name, threshold), metric, wide)


def passing_keys(name: str, value: Any, score_dtype: str) -> KeyRange:
    """The keys of the scores that are greater than the threshold `value`, which may be None."""
    return EVERY_KEY if value is None else _keys_above(real_number(name, value), score_dtype)


@functools.lru_cache(maxsize=256)
def _kill_test(name: str, threshold: float, metric: str, wide: bool) -> KillTest:
    if threshold < 0:
        raise ValueError(f"{name} must be 0 or more, got {threshold}")
    threshold = abs(float(min(threshold, 1)))  # no IoU is greater than 1, and -0 becomes +0
    if not wide:
        with np.errstate(under="ignore"):
            nearest = np.float32(threshold)
            threshold = float(np.nextafter(nearest, np.float32(0)) if float(nearest) > threshold else nearest)
    return KillTest(_METRICS[metric], threshold)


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
