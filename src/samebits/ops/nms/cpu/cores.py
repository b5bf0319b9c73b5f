"""A box's *core*: four intervals, each of which meets that of any box that it suppresses.

They are across, down, of areas and of widths. At an IoU of 0.5 the first two are the box's middle thirds.
"""

import math
from typing import Any

from samebits.ops.box_iou.cpu.box_table import AREA
from samebits.ops.nms.formulas import IOS, IOU, PIXEL_IOU
from samebits.runtime.cpu import simd
from samebits.runtime.cpu.jit import inlined

AXES = 4


@inlined
def can_overlap(box: Any, metric: int) -> Any:
    """An endless area leaves no union to divide by."""
    is_positive = box[AREA] > 0.0
    return is_positive if metric == IOS else is_positive & (box[AREA] < math.inf)


@inlined
def core_of(box: Any, test: tuple[int, float]) -> Any:
    """The four low ends and then the four high ones, for lanes of boxes or hulls that `can_overlap`.

    The intersection I is at most either area, A or B. So an IoU over t needs B > t A, and I > s (A + B) with
    s = t / (1 + t). If the two overlap by w across, I is at most w times either height. So w exceeds t A over
    the height, and also the sum of the boxes' insets, which are s times their area over their height.

    These steps and the formula's round by far less than the margin, where areas and insets are too large to
    underflow. Adding an inset to a side rounds monotonically, so ends that were in order stay so. The same
    goes for the 1 that a side has more in pixels.
    """
    (x1, y1, x2, y2, area), (metric, threshold) = box, test
    share = threshold * 0.999 if metric != IOS and threshold > 1e-9 else 0.0
    inset, pixel = share / (1 + threshold) if metric == IOU else 0.0, 1.0 if metric == PIXEL_IOU else 0.0
    sound = simd.where((area > 1e-20) & (area < math.inf), area, 0.0)
    across, down = simd.divide(sound, y2 - y1) * inset, simd.divide(sound, x2 - x1) * inset
    across, down = simd.where(across > 1e-30, across, 0.0), simd.where(down > 1e-30, down, 0.0)
    lows = x1 + across, y1 + down, sound * share, across * (1 + threshold)
    return *lows, x2 + (pixel - across), y2 + (pixel - down), area, (x2 - x1) + pixel
