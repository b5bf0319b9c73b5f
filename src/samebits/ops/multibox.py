"""The SSD head as MXNet defines it: its anchors, and its detections."""

import functools
import math
import warnings
from typing import Any, NamedTuple

import numpy as np

from samebits.formulas.iou import IOU
from samebits.ops.entry import operator
from samebits.ops.heads import (
    MAX_ANCHORS_PER_CELL,
    MAX_ROWS,
    Scoring,
    Selection,
    check_shape,
    check_sizes,
    finite_numbers,
    next_number,
    rounded,
)
from samebits.ops.operands import FLOATS, NARROW_FLOATS, Array, backend_for, deliver, receive
from samebits.ops.options import KillTest, flag, integer, passing_keys, real_number, remembered


class Priors(NamedTuple):
    """The anchors of a map. Pairs are (x, y), and the numbers are float32."""

    height: int
    width: int
    offsets: tuple[float, ...]
    steps: tuple[float, ...]
    reaches: tuple[tuple[float, float], ...]  # half the sides, for each anchor of a cell
    clip: bool


class Multibox(NamedTuple):
    """The options of `multibox_detection`, checked."""

    scoring: Scoring
    wide: bool
    clip: bool
    runs_nms: bool
    selection: Selection


@operator
def multibox_prior(
    data: Array,
    sizes: Any = (1.0,),
    ratios: Any = (1.0,),
    clip: bool = False,
    steps: Any = (-1.0, -1.0),
    offsets: Any = (0.5, 0.5),
) -> Array:
    """The anchors of MXNet's `MultiBoxPrior`, bit for bit as its CPU makes them.

    Args:
        data: (N, C, H, W). Only H, W and the device matter.
        sizes: the anchors' sides, as shares of the image's height. Each goes with the first ratio.
        ratios: widths over heights. Each after the first goes with the first size.
        clip: keep corners within 0 and 1.
        steps: between cells, as (y, x). Unless both are positive, they are 1 / H and 1 / W.
        offsets: of the centre within a cell, as (y, x), from 0 to 1.

    Returns:
        (1, H * W * A, 4) float32 corners, by row, column and anchor, on the device of `data`.

    >>> multibox_prior([[[[0, 0]]]], sizes=[0.5])
    array([[[0.125, 0.25 , 0.375, 0.75 ],
            [0.625, 0.25 , 0.875, 0.75 ]]], dtype=float32)
    """
    operands = (receive("data", data),)
    shape = tuple(operands[0].data.shape)
    if len(shape) != 4:
        raise ValueError(f"data must have shape (N, C, H, W), got {shape}")
    lists = finite_numbers("sizes", sizes), finite_numbers("ratios", ratios)
    pairs = finite_numbers("steps", steps, 2), finite_numbers("offsets", offsets, 2)
    priors = _checked_priors(*shape[2:], *lists, *pairs, flag("clip", clip))
    return deliver(backend_for(operands).multibox_prior(operands[0].data, priors), operands)


@operator
def multibox_detection(
    cls_prob: Array,
    loc_pred: Array,
    anchor: Array,
    clip: bool = True,
    threshold: float = 0.01,
    background_id: int = 0,
    nms_threshold: float = 0.5,
    force_suppress: bool = False,
    variances: Any = (0.1, 0.1, 0.2, 0.2),
    nms_topk: int = -1,
) -> Array:
    """MXNet's `MultiBoxDetection` as its CPU runs it, on every device, without waiting for the device.

    Args:
        cls_prob: (B, C, A) probabilities. Class 0 is the background; each anchor takes its best other one.
        loc_pred: (B, 4 * A) deltas dx, dy, dw, dh.
        anchor: (1, A, 4) corners.
        clip: keep corners within 0 and 1.
        threshold: an anchor needs at least this score.
        background_id: ignored, as in MXNet, but with a warning if it is not 0.
        nms_threshold: a box is suppressed at this IoU or more. At 0 or less, or above 1, there is no NMS:
            rows stay in anchor order, and `nms_topk` does nothing.
        force_suppress: boxes suppress those of other classes too.
        variances: four numbers to multiply the deltas by.
        nms_topk: if positive, only this many of the best anchors go into NMS.

    Returns:
        (B, A, 6) rows of id, score, x1, y1, x2, y2, best first, where id is the class less 1. A suppressed
        row stays in its place with an id of -1, and unused rows are all -1. They are float32 unless an input
        is wider, and then float64.

    >>> anchor = [[[0, 0, 0.5, 0.5], [0, 0, 0.5, 0.25]]]
    >>> multibox_detection([[[0.25, 0.5], [0.75, 0.5]]], [[0.0] * 8], anchor)
    array([[[ 0.  ,  0.75,  0.  ,  0.  ,  0.5 ,  0.5 ],
            [-1.  ,  0.5 ,  0.  ,  0.  ,  0.5 ,  0.25]]])
    """
    operands = receive("cls_prob", cls_prob, FLOATS), receive("loc_pred", loc_pred), receive("anchor", anchor)
    scores, deltas, anchors = operands
    shape = tuple(scores.data.shape)
    if len(shape) != 3:
        raise ValueError(f"cls_prob must have shape (B, C, A), images by classes by anchors, got {shape}")
    check_shape(deltas, (shape[0], 4 * shape[2]), scores)
    check_shape(anchors, (1, shape[2], 4), scores)
    wide = not NARROW_FLOATS.issuperset((scores.dtype, deltas.dtype, anchors.dtype))
    plan = _checked_multibox(
        shape, scores.dtype, wide, clip, threshold, nms_threshold, force_suppress, nms_topk
    )
    factors = rounded(finite_numbers("variances", variances, 4))
    if integer("background_id", background_id) != 0:
        warnings.warn("background_id is ignored, as in MXNet: class 0 is the background", stacklevel=3)
    backend = backend_for(operands)
    return deliver(
        backend.multibox_detection(scores.data, deltas.data, anchors.data, factors, plan), operands
    )


@functools.lru_cache(maxsize=256)
@np.errstate(all="ignore")
def _checked_priors(
    height: int,
    width: int,
    sizes: tuple[float, ...],
    ratios: tuple[float, ...],
    steps: tuple[float, ...],
    offsets: tuple[float, ...],
    clip: bool,
) -> Priors:
    per_cell = len(sizes) + len(ratios) - 1
    if per_cell > MAX_ANCHORS_PER_CELL or height * width * per_cell > MAX_ROWS:
        raise ValueError(
            f"sizes and ratios must make at most {MAX_ANCHORS_PER_CELL} anchors in a cell and {MAX_ROWS:,} "
            f"in all, got {per_cell} in each of {height:,} x {width:,} cells"
        )
    if min(ratios) <= 0:
        raise ValueError(f"ratios must be positive, got {ratios}")
    if min(offsets) < 0 or max(offsets) > 1:
        raise ValueError(f"offsets must be from 0 to 1, got {offsets}")
    if min(steps) < 0 < max(steps):
        raise ValueError(f"steps must not have opposite signs, got {steps}")
    map_size = np.array([height, width], "f4")
    steps = rounded(steps) if min(rounded(steps)) > 0 else tuple((1 / map_size).tolist())
    sides = np.array(sizes + sizes[:1] * (len(ratios) - 1), "f4")
    roots = np.sqrt(np.array(ratios[:1] * len(sizes) + ratios[1:], "f4"))
    across, down = sides * map_size[0] / map_size[1] * roots / 2, sides / roots / 2
    reaches = tuple(zip(across.tolist(), down.tolist(), strict=True))
    return Priors(height, width, rounded(offsets)[::-1], steps[::-1], reaches, clip)


@remembered
def _checked_multibox(
    shape: tuple[int, int, int],
    score_dtype: str,
    wide: bool,
    clip: Any,
    threshold: Any,
    nms_threshold: Any,
    force_suppress: Any,
    nms_topk: Any,
) -> Multibox:
    check_sizes("cls_prob", shape, shape[2])
    least_score, least_iou = rounded(
        (real_number("threshold", threshold), real_number("nms_threshold", nms_threshold))
    )
    # To reach a number is to exceed the one before it. MXNet's search for the best class starts from -1.
    wide_scores = score_dtype == "float64"
    bar = max(next_number(least_score, -math.inf, wide_scores), -1.0)
    floor = next_number(bar, math.inf, wide_scores)
    scoring = Scoring(passing_keys("threshold", bar, score_dtype), floor, wide_scores, nan_wins=False)

    runs_nms, top_k = 0 < least_iou <= 1, integer("nms_topk", nms_topk)
    top_k = min(top_k, shape[2]) if runs_nms and top_k > 0 else shape[2]
    test = KillTest(IOU, next_number(least_iou, 0, wide) if runs_nms else 1.0)
    selection = Selection(top_k, test, not flag("force_suppress", force_suppress) and shape[1] > 2, top_k)
    return Multibox(scoring, wide, flag("clip", clip), runs_nms, selection)
