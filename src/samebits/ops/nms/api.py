"""Non-maximum suppression."""

import functools
from typing import Any

import numpy as np

from samebits.core.arrays import MARKS, NARROW_FLOATS, ArrayLike, ArrayT, Like
from samebits.core.host_memory import as_tensor, handle_of, length_of
from samebits.core.operands import Operand, deliver, receive, receive_boxes
from samebits.core.options import ROTATED_FORMATS
from samebits.ops.nms.params import MAX_BOXES, before_rounding, checked_options
from samebits.runtime.backends import backends_of
from samebits.runtime.entry import index_operator, shortened
from samebits.runtime.forking import load

backend_for = backends_of("samebits.ops.nms")

_cpu = functools.cache(lambda: load("samebits.ops.nms.cpu.backend"))

_FLOAT32, _INT64, _NO_LABELS = np.dtype("f4"), np.dtype("i8"), object()


@index_operator
@shortened
def nms(
    boxes: Like[ArrayT],
    scores: ArrayLike,
    iou_threshold: float,
    *,
    score_threshold: float | None = None,
    max_output: int | None = None,
    metric: str = "iou",
    fmt: str = "xyxy",
) -> ArrayT:
    """Keep each box that no better kept box overlaps by more than `iou_threshold`.

    Boxes are ranked by score, descending, then by index. -0 ties with +0, and NaN ranks first. Empty,
    inverted and NaN boxes overlap nothing. For finite float32 and float64 input the result is that of
    `torchvision.ops.nms` on the CPU, on every device.

    Args:
        boxes: (N, 4) corners x1, y1, x2, y2, or as `fmt` says. The IoU is float32 for float16, bfloat16
            and float32 boxes, and float64 for all others. N is at most 16,777,216.
        scores: (N,), of any float or integer type, on the device of `boxes`.
        iou_threshold: a box is suppressed at an IoU greater than this, taken as float64. Not negative.
        score_threshold: only boxes with a greater score take part. NaN scores never pass.
        max_output: stop after this many boxes, the first of the unlimited result. That saves the work for
            the rest.
        metric: "iou", or "ios" for the intersection over the smaller box's area. That also suppresses
            the parts of an object that the edges of tiles cut off.
        fmt: any of `box_iou`, whose IoU decides for rotated boxes. Upright ones become corners first.

    Returns:
        (K,) int64 indices of the kept boxes, best first.

    >>> nms([[0, 0, 10, 10], [1, 0, 11, 10], [20, 20, 30, 30]], [0.8, 0.9, 0.7], 0.5)
    array([1, 2])
    >>> nms([[9, 9, 50, 4, 45], [9, 9, 50, 4, -45], [9, 9, 50, 4, 44]], [3, 2, 1], 0.5, fmt="cxcywhr")
    array([0, 1])
    """
    kept = _directly(boxes, scores, _NO_LABELS, iou_threshold, score_threshold, max_output, metric, fmt)
    if kept is not None:
        return kept
    operands = receive_boxes("boxes", boxes, fmt), receive("scores", scores)
    return _select(operands, iou_threshold, score_threshold, max_output, metric, fmt)


@index_operator
@shortened
def batched_nms(
    boxes: Like[ArrayT],
    scores: ArrayLike,
    idxs: ArrayLike,
    iou_threshold: float,
    *,
    score_threshold: float | None = None,
    max_output: int | None = None,
    metric: str = "iou",
    fmt: str = "xyxy",
) -> ArrayT:
    """Run an independent `nms` for each label, and merge the results, best first.

    Unlike torchvision, this never shifts boxes by label, so coordinates are not rounded and labels cannot
    collide, and tied scores stay in index order at every size.

    Args:
        idxs: (N,) labels. Only their equality matters: any integers, booleans or floats (where -0
            equals +0, and all NaNs are one label). For several images in one call, give each pair of image
            and class its own value, such as `image * classes + label`.
        max_output: counts all labels together.

    The other arguments and the result are those of `nms`.

    >>> batched_nms([[0, 0, 10, 10], [1, 0, 11, 10], [0, 1, 10, 11]], [0.8, 0.9, 0.7], [3, 3, 5], 0.5)
    array([1, 2])
    """
    kept = _directly(boxes, scores, idxs, iou_threshold, score_threshold, max_output, metric, fmt)
    if kept is not None:
        return kept
    operands = receive_boxes("boxes", boxes, fmt), receive("scores", scores), receive("idxs", idxs, MARKS)
    return _select(operands, iou_threshold, score_threshold, max_output, metric, fmt)


def _directly(
    boxes: Any, scores: Any, labels: Any, iou: Any, score: Any, most: Any, metric: Any, fmt: Any
) -> Any:
    """The usual small call on a CPU, where `_select` takes longer than the kernel. Any other gives None."""
    count = length_of(scores)
    if not count or type(iou) is not float or not (type(metric) is type(fmt) is str) or fmt != "xyxy":
        return None
    if not (score is None or type(score) is float) or not (most is None or type(most) is int):
        return None
    located, scored = handle_of(boxes, _FLOAT32, (count, 4)), handle_of(scores, _FLOAT32, (count,))
    labelled = 0 if labels is _NO_LABELS else handle_of(labels, _INT64, (count,)) or None
    if not located or not scored or labelled is None or count > MAX_BOXES:
        return None
    call, too_many = _cpu().direct_call(iou, score, most, metric)
    if count >= too_many:
        return None
    kept = call(located, scored, labelled, count)
    return as_tensor(kept) if located > 0 or scored > 0 or labelled > 0 else kept


def _select(
    operands: tuple[Operand, ...],
    iou_threshold: float,
    score_threshold: float | None,
    max_output: int | None,
    metric: str,
    fmt: str,
) -> Any:
    boxes, scores = operands[0], operands[1]
    count = boxes.data.shape[0]
    for operand in operands[1:]:
        if operand.data.shape != (count,):
            shape = tuple(operand.data.shape)
            raise ValueError(f"{operand.name} must have shape ({count},), one value per box, got {shape}")
    if count > MAX_BOXES:
        raise ValueError(f"boxes must have at most {MAX_BOXES:,} rows, got {count:,}")
    float64 = boxes.dtype not in NARROW_FLOATS
    test, passing, limit = checked_options(
        iou_threshold, score_threshold, max_output, metric, float64, scores.dtype
    )
    if fmt in ROTATED_FORMATS and not float64:
        test, float64 = before_rounding(test), True
    limit = min(limit, count)
    labels = operands[2].data if len(operands) > 2 else None
    kept = backend_for(operands).nms(boxes.data, scores.data, labels, float64, test, passing, limit, fmt)
    return deliver(kept, operands)
