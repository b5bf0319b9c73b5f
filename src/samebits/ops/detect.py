"""From a batch of boxes and class scores to detections, in one call."""

import math
from typing import Any, NamedTuple

from samebits.formulas.exp import far_below
from samebits.ops.entry import operator
from samebits.ops.heads import Scoring, Selection, check_sizes, next_number, receive_image_size, rounded
from samebits.ops.operands import FLOATS, NARROW_FLOATS, Array, backend_for, deliver, receive
from samebits.ops.options import (
    box_format,
    flag,
    kill_test,
    passing_keys,
    real_number,
    remembered,
    whole_number,
)


class Detections(NamedTuple):
    """What `detect` returns. Each image has its `counts` detections first, best first, and then padding."""

    boxes: Array  # (B, D, 4) corners; padded with 0
    scores: Array  # (B, D); padded with 0
    labels: Array  # (B, D) int64 classes; padded with -1
    indices: Array  # (B, D) int64 anchors; padded with -1
    counts: Array  # (B,) int64


class Detecting(NamedTuple):
    """The options of `detect`, checked."""

    scoring: Scoring
    wide: bool
    fmt: int
    min_size: float  # NaN for none
    selection: Selection
    slots: int  # D


@operator
def detect(
    boxes: Array,
    scores: Array,
    *,
    score_threshold: float | None,
    iou_threshold: float,
    max_detections: int,
    fmt: str = "xyxy",
    sigmoid: bool = False,
    multi_label: bool = False,
    image_size: Any = None,
    min_size: float | None = None,
    pre_nms_top_k: int | None = None,
    class_agnostic: bool = False,
    metric: str = "iou",
) -> Detections:
    """Turn a detector's output for a batch into each image's detections, without waiting for the device.

    The steps, in order: activation, choice of class, score threshold, corners, clipping, minimum size,
    top-k, NMS, `max_detections`. Tied scores go by anchor, then by class. An image's result does not depend
    on the rest of the batch.

    Args:
        boxes: (B, A, 4), or (B, A, C, 4) with a box for each class. Any strides, as for `scores`.
        scores: (B, A, C) floats. Leave a background class out, as in `scores[..., 1:]`.
        score_threshold: only greater scores take part, after the activation. None lets all take part.
        iou_threshold: as in `nms`.
        max_detections: D, the number of rows that each image gets.
        fmt: that of `boxes`: "xyxy", "xywh" or "cxcywh". The result always has corners.
        sigmoid: `scores` are logits.
        multi_label: every class of an anchor is a candidate, and not only its best.
        image_size: clip to (height, width), or to each image's row of a (B, 2) array on the same device.
        min_size: drop boxes with a shorter side than this, after clipping.
        pre_nms_top_k: only this many of an image's best candidates go into NMS.
        class_agnostic: boxes suppress those of other classes too.
        metric: as in `nms`.

    Returns:
        A named tuple of `boxes` (B, D, 4), `scores` (B, D), `labels` (B, D), `indices` (B, D), which are
        anchors, and `counts` (B,). Boxes and scores keep their float type, and are padded with 0; the rest
        is int64, and padded with -1. Nothing carries a gradient.

    >>> boxes = [[[0, 0, 10, 10], [1, 0, 11, 10], [20, 20, 30, 30]]]
    >>> scores = [[[0.8, 0.1], [0.9, 0.2], [0.1, 0.7]]]
    >>> found = detect(boxes, scores, score_threshold=0.25, iou_threshold=0.5, max_detections=3)
    >>> found.indices, found.labels, found.counts
    (array([[ 1,  2, -1]]), array([[ 0,  1, -1]]), array([2]))
    """
    located, scored = receive("boxes", boxes), receive("scores", scores, FLOATS)
    shape = tuple(scored.data.shape)
    if len(shape) != 3:
        raise ValueError(f"scores must have shape (B, A, C), images by anchors by classes, got {shape}")
    if located.data.shape != (*shape[:2], 4) and located.data.shape != (*shape, 4):
        raise ValueError(
            f"boxes must have shape {(*shape[:2], 4)} or {(*shape, 4)} to go with scores of shape {shape}, "
            f"got {tuple(located.data.shape)}"
        )
    sizes, size_operands = receive_image_size(image_size, shape[0])
    plan = _checked(
        *(shape, located.dtype not in NARROW_FLOATS, scored.dtype, score_threshold, sigmoid, multi_label),
        *(fmt, min_size, pre_nms_top_k, iou_threshold, metric, class_agnostic, max_detections),
    )
    operands = located, scored, *size_operands
    found = backend_for(operands).detect(located.data, scored.data, sizes, plan)
    if located.gpu is not None:
        return Detections(*found)
    dtypes = located.dtype if located.dtype in FLOATS else None, scored.dtype, None, None, None
    return Detections(*[deliver(array, operands, dtype) for array, dtype in zip(found, dtypes, strict=True)])


@remembered
def _checked(
    shape: tuple[int, int, int],
    wide: bool,
    score_dtype: str,
    score_threshold: Any,
    sigmoid: Any,
    multi_label: Any,
    fmt: Any,
    min_size: Any,
    pre_nms_top_k: Any,
    iou_threshold: Any,
    metric: Any,
    class_agnostic: Any,
    max_detections: Any,
) -> Detecting:
    slots = whole_number("max_detections", max_detections)
    check_sizes("scores", shape, slots)
    scoring = _scoring(
        score_threshold, score_dtype, flag("sigmoid", sigmoid), flag("multi_label", multi_label)
    )
    top_k = shape[1] * (shape[2] if scoring.every_class else min(shape[2], 1))
    if pre_nms_top_k is not None:
        top_k = min(top_k, whole_number("pre_nms_top_k", pre_nms_top_k))
    test = kill_test("iou_threshold", iou_threshold, metric, wide)
    labelled = not flag("class_agnostic", class_agnostic) and shape[2] > 1
    least = math.nan if min_size is None else rounded((real_number("min_size", min_size),), wide)[0]
    selection = Selection(top_k, test, labelled, min(slots, top_k))
    return Detecting(scoring, wide, box_format(fmt), least, selection, slots)


def _scoring(threshold: Any, dtype: str, sigmoid: bool, every_class: bool) -> Scoring:
    passing, wide, floor = passing_keys("score_threshold", threshold, dtype), dtype == "float64", -math.inf
    if threshold is not None:
        (bar,) = rounded((real_number("score_threshold", threshold),), wide)
        if not sigmoid:
            floor = next_number(bar, math.inf, wide)
        elif bar > 0:
            (floor,) = rounded((far_below(math.log(bar / (1 - bar)) if bar < 1 else math.inf),), wide)
    return Scoring(passing, floor, wide, sigmoid, every_class)
