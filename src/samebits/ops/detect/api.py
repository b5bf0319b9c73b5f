"""From a batch of boxes and class scores to detections, in one call."""

from typing import Any, Generic, NamedTuple

from samebits.core.arrays import FLOATS, NARROW_FLOATS, ArrayLike, ArrayT, Like
from samebits.core.operands import Operand, deliver, receive
from samebits.core.options import box_columns
from samebits.ops.detect.params import check_rotated, detect_params, listed_classes, scaling_of
from samebits.ops.heads.params import receive_image_size
from samebits.runtime.backends import backends_of
from samebits.runtime.entry import operator, replayed

backend_for = backends_of("samebits.ops.detect")


class Detections(NamedTuple, Generic[ArrayT]):
    """What `detect` returns. Each image has its `counts` detections first, best first, and then padding."""

    boxes: ArrayT
    scores: ArrayT
    labels: ArrayT
    indices: ArrayT
    counts: ArrayT


Detections.__module__ = "samebits.ops.detect"  # pickles name the family, and not its file


@operator
@replayed
def detect(
    boxes: Like[ArrayT],
    scores: ArrayLike,
    *,
    score_threshold: float | None,
    iou_threshold: float | None,
    max_detections: int,
    fmt: str = "xyxy",
    sigmoid: bool = False,
    multi_label: bool = False,
    image_size: Any = None,
    min_size: float | None = None,
    pre_nms_top_k: int | None = None,
    class_agnostic: bool = False,
    metric: str = "iou",
    softmax: bool = False,
    background: int | None = None,
    classes: Any = None,
    original_size: Any = None,
    letterbox: Any = None,
) -> Detections[ArrayT]:
    """Turn a detector's output for a batch into each image's detections, without waiting for the device.

    The steps, in order: activation, choice of class, score threshold, `classes`, corners, clipping, minimum
    size, top-k, NMS, `max_detections`, scaling back. Tied scores go by anchor, then by class. An image's
    result does not depend on the rest of the batch.

    Args:
        boxes: (B, A, 4), or (B, A, C, 4) with a box for each class. Any strides, as for `scores`. Rotated
            boxes have 5 or 8 numbers in place of 4.
        scores: (B, A, C) floats. Labels are their columns.
        score_threshold: only greater scores take part, after the activation. None lets all take part.
        iou_threshold: as in `nms`. None runs no NMS, which leaves the best `max_detections` candidates.
        max_detections: D, the number of rows that each image gets.
        fmt: that of `boxes`, any of `box_iou`. Upright boxes come back as "xyxy", and rotated ones in their
            own format. Those are never clipped.
        sigmoid: `scores` are logits.
        multi_label: every class of an anchor is a candidate, and not only its best.
        image_size: clip to (height, width), or to each image's row of a (B, 2) array on the same device.
        min_size: drop boxes with a shorter side than this, after clipping.
        pre_nms_top_k: only this many of an image's best candidates go into NMS.
        class_agnostic: boxes suppress those of other classes too.
        metric: as in `nms`.
        softmax: `scores` are logits, and an anchor's probabilities add up to 1, with the background's.
        background: the column that is no class: 0, as in Faster R-CNN and SSD, or -1, as in DETR. It is
            never a candidate, nor an anchor's best.
        classes: keep only these labels, a list or one. An anchor's best is still chosen among all classes.
        original_size: scale the result back to images of this size, given like `image_size`, but it may
            also stay on the host. Boxes are multiplied by `original_size / image_size`. Without an
            `image_size` they count as normalised, and are not clipped. "cxcywhr" and "xywhr" need a
            `letterbox`, since stretching an image shears its rectangles.
        letterbox: the (height, width) of the network's input, if each image was scaled to fit that and
            centred in it. Scaling back then undoes this and clips, as Ultralytics' `scale_boxes` does.

    Returns:
        A named tuple of `boxes` (B, D, 4, 5 or 8), `scores` (B, D), `labels` (B, D), `indices` (B, D),
        which are anchors, and `counts` (B,). Each image has its detections first, best first, and then
        padding. Boxes and scores keep their float type, with float64 for integer boxes, and are padded with
        0; the rest is int64, and padded with -1. Nothing carries a gradient.

    B is at most 65,535, and any other dimension 2^24. An image has at most 2^30 scores, and the result as
    many rows.

    >>> boxes = [[[0, 0, 10, 10], [1, 0, 11, 10], [20, 20, 30, 30]]]
    >>> scores = [[[0.8, 0.1], [0.9, 0.2], [0.1, 0.7]]]
    >>> found = detect(boxes, scores, score_threshold=0.25, iou_threshold=0.5, max_detections=3)
    >>> found.indices, found.labels, found.counts
    (array([[ 1,  2, -1]]), array([[ 0,  1, -1]]), array([2]))

    Views are read in place, so a YOLO head of shape (B, 4 + C, A) needs no copy:

    >>> import numpy as np
    >>> rows = np.float32([[[5, 6, 25], [5, 5, 25], [10, 10, 10], [10, 10, 10], [0.8, 0.9, 0.7]]]).mT
    >>> limits = {"score_threshold": 0.25, "iou_threshold": 0.5, "max_detections": 100}
    >>> found = detect(rows[..., :4], rows[..., 4:], fmt="cxcywh", **limits)
    >>> found.boxes[0, : found.counts[0]]
    array([[ 1.,  0., 11., 10.],
           [20., 20., 30., 30.]], dtype=float32)

    DETR's post-processing, given its `pred_boxes` and `logits`. RT-DETR's has `sigmoid=True` and
    `multi_label=True` in place of `softmax` and `background`:

    >>> boxes, logits = [[[0.5, 0.5, 0.25, 0.5], [0.1, 0.1, 0.1, 0.1]]], [[[0.0, 4, 0], [1, 0, 5]]]
    >>> limits = {"score_threshold": 0.5, "iou_threshold": None, "max_detections": 2}
    >>> head = {"fmt": "cxcywh", "softmax": True, "background": -1}
    >>> found = detect(boxes, logits, original_size=[(480, 640)], **head, **limits)
    >>> found.boxes[0, 0], found.labels
    (array([240., 120., 400., 360.]), array([[ 1, -1]]))

    Rotated boxes from a letterbox of 64 x 64. The first two cross, and the third is nearly the first:

    >>> boxes, scores = [[[32, 30, 40, 4, angle] for angle in (45, -45, 44)]], [[[3.0], [2], [1]]]
    >>> limits = {"score_threshold": 0.5, "iou_threshold": 0.5, "max_detections": 3}
    >>> detect(boxes, scores, fmt="cxcywhr", original_size=(96, 128), letterbox=(64, 64), **limits).boxes[0]
    array([[ 64.,  44.,  80.,   8.,  45.],
           [ 64.,  44.,  80.,   8., -45.],
           [  0.,   0.,   0.,   0.,   0.]])
    """
    located, scored = receive("boxes", boxes), receive("scores", scores, FLOATS)
    shape = _checked_shape(located, scored, fmt)
    sizes, size_operands = receive_image_size(image_size, shape[0])
    originals, original_operands = receive_image_size(original_size, shape[0], "original_size")
    params = detect_params(
        *(shape, located.dtype not in NARROW_FLOATS, scored.dtype, score_threshold, sigmoid, multi_label),
        *(fmt, min_size, pre_nms_top_k, iou_threshold, metric, class_agnostic, max_detections),
        *(softmax, background, None if classes is None else listed_classes(classes)),
    )
    operands, scaling = (located, scored, *size_operands), scaling_of(originals, letterbox)
    if params.columns > 4:
        check_rotated(fmt, sizes, scaling)
    if original_operands and (located.gpu is None or original_operands[0].gpu is not None):
        operands += original_operands
    found = backend_for(operands).detect(located.data, scored.data, sizes, scaling, params)
    if located.gpu is not None:
        return Detections(*found)
    dtypes = located.dtype if located.dtype in FLOATS else None, scored.dtype, None, None, None
    return Detections(*[deliver(array, operands, dtype) for array, dtype in zip(found, dtypes, strict=True)])


def _checked_shape(boxes: Operand, scores: Operand, fmt: str) -> tuple[int, ...]:
    """That of `scores`."""
    shape, given, columns = tuple(scores.data.shape), boxes.data.shape, box_columns(fmt)
    if len(shape) != 3:
        raise ValueError(f"scores must have shape (B, A, C), images by anchors by classes, got {shape}")
    if given != (*shape[:2], columns) and given != (*shape, columns):
        hint = ". Rotated boxes need their fmt" if columns == 4 and given[-1:] in ((5,), (8,)) else ""
        raise ValueError(
            f"boxes must have shape {(*shape[:2], columns)} or {(*shape, columns)} to go with scores of "
            f"shape {shape} and fmt={fmt!r}, got {tuple(given)}{hint}"
        )
    return shape
