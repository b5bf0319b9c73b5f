"""The region proposal network's head, as MXNet defines it."""

import functools
from typing import Any, NamedTuple

import numpy as np

from samebits.formulas.iou import PIXEL_IOU
from samebits.ops.entry import operator
from samebits.ops.heads import (
    MAX_ANCHORS_PER_CELL,
    Selection,
    check_shape,
    check_sizes,
    finite_numbers,
    rounded,
)
from samebits.ops.operands import FLOATS, NARROW_FLOATS, Array, backend_for, deliver, receive
from samebits.ops.options import KillTest, flag, integer, real_number, remembered, whole_number

MAX_STRIDE = 4096  # float32 holds its square exactly


class Proposing(NamedTuple):
    """The options of `proposal`, checked."""

    wide: bool
    stride: int
    min_size: float
    by_corner: bool
    selection: Selection
    slots: int  # rows for each image


@operator
def proposal(
    cls_prob: Array,
    bbox_pred: Array,
    im_info: Array,
    rpn_pre_nms_top_n: int = 6000,
    rpn_post_nms_top_n: int = 300,
    threshold: float = 0.7,
    rpn_min_size: int = 16,
    scales: Any = (4, 8, 16, 32),
    ratios: Any = (0.5, 1, 2),
    feature_stride: int = 16,
    output_score: bool = False,
    iou_loss: bool = False,
) -> Any:
    """MXNet's `Proposal` and `MultiProposal` as its CPU runs them, without waiting for the device.

    Sides count pixels, so a box from 0 to 15 is 16 wide. Boxes that are too small, or whose cell is not
    wholly inside the image, score -1 but stay in the running.

    Args:
        cls_prob: (B, 2 * A, H, W). The last A channels are the scores, for A = len(ratios) * len(scales).
        bbox_pred: (B, 4 * A, H, W) deltas dx, dy, dw, dh for each anchor.
        im_info: (B, 3) rows of the image's height, width and scale, on the same device.
        rpn_pre_nms_top_n: if positive, only this many of an image's best boxes go into NMS.
        rpn_post_nms_top_n: P, the number of rows that each image gets.
        threshold: a box is suppressed at an IoU greater than this.
        rpn_min_size: the least side, before it is multiplied by the image's scale.
        scales: the anchors' sides, in strides.
        ratios: the anchors' heights over their widths.
        feature_stride: pixels from one cell to the next.
        output_score: return the scores too.
        iou_loss: the deltas are added to the corners.

    Returns:
        (B * P, 5) rows of image, x1, y1, x2, y2, as `roi_align` takes them. An image with fewer than P boxes
        repeats them in a cycle. With `output_score`, a tuple of that and the (B * P, 1) scores. They are
        float32 unless `cls_prob` or `bbox_pred` is wider, and then float64.

    >>> scores, deltas = [[[[0.8, 0.1]], [[0.2, 0.9]]]], [[[[0.0, 0.0]]] * 4]
    >>> proposal(scores, deltas, [[16, 32, 1]], rpn_post_nms_top_n=3, scales=[1], ratios=[1])
    array([[ 0., 16.,  0., 31., 15.],
           [ 0.,  0.,  0., 15., 15.],
           [ 0., 16.,  0., 31., 15.]])
    """
    operands = (
        receive("cls_prob", cls_prob, FLOATS),
        receive("bbox_pred", bbox_pred),
        receive("im_info", im_info),
    )
    scores, deltas, images = operands
    shape = tuple(scores.data.shape)
    if len(shape) != 4 or 0 in shape[2:]:
        raise ValueError(f"cls_prob must have shape (B, 2 * A, H, W), with at least one cell, got {shape}")
    wide = not NARROW_FLOATS.issuperset((scores.dtype, deltas.dtype))
    options = rpn_pre_nms_top_n, rpn_post_nms_top_n, threshold, rpn_min_size, feature_stride, iou_loss
    plan, with_scores = _checked(shape, wide, *options), flag("output_score", output_score)
    reaches = _base_reaches(finite_numbers("scales", scales), finite_numbers("ratios", ratios), plan.stride)
    if shape[1] != 2 * len(reaches):
        raise ValueError(
            f"cls_prob must have {2 * len(reaches)} channels, two for each pair of a ratio and a scale, "
            f"got shape {shape}"
        )
    check_shape(deltas, (shape[0], 2 * shape[1], *shape[2:]), scores)
    check_shape(images, (shape[0], 3), scores)
    regions, best = backend_for(operands).proposal(scores.data, deltas.data, images.data, reaches, plan)
    return (
        (deliver(regions, operands), deliver(best, operands)) if with_scores else deliver(regions, operands)
    )


@remembered
def _checked(
    shape: tuple[int, int, int, int],
    wide: bool,
    rpn_pre_nms_top_n: Any,
    rpn_post_nms_top_n: Any,
    threshold: Any,
    rpn_min_size: Any,
    feature_stride: Any,
    iou_loss: Any,
) -> Proposing:
    slots = whole_number("rpn_post_nms_top_n", rpn_post_nms_top_n)
    check_sizes("cls_prob", shape, slots)
    stride = integer("feature_stride", feature_stride)
    if not 0 < stride <= MAX_STRIDE:
        raise ValueError(f"feature_stride must be from 1 to {MAX_STRIDE:,}, got {stride:,}")
    count, top_k = shape[1] // 2 * shape[2] * shape[3], integer("rpn_pre_nms_top_n", rpn_pre_nms_top_n)
    top_k = min(top_k, count) if top_k > 0 else count
    overlap, min_size = rounded(
        (real_number("threshold", threshold), real_number("rpn_min_size", rpn_min_size))
    )
    selection = Selection(top_k, KillTest(PIXEL_IOU, overlap), False, min(slots, top_k))
    return Proposing(wide, stride, min_size, flag("iou_loss", iou_loss), selection, slots)


@functools.lru_cache(maxsize=256)
@np.errstate(all="ignore")
def _base_reaches(
    scales: tuple[float, ...], ratios: tuple[float, ...], stride: int
) -> tuple[tuple[float, float], ...]:
    """From the middle of each anchor to its corners, along x and y, in float32."""
    if (count := len(scales) * len(ratios)) > MAX_ANCHORS_PER_CELL:
        raise ValueError(f"scales and ratios must make at most {MAX_ANCHORS_PER_CELL} anchors, got {count}")
    for name, numbers in (("scales", scales), ("ratios", ratios)):
        if min(numbers) <= 0:
            raise ValueError(f"{name} must be positive, got {numbers}")
    scale, ratio = np.array(scales, "f4"), np.array(ratios, "f4")[:, None]
    width = np.floor(np.sqrt(np.floor(stride * stride / ratio)) + 0.5) * scale
    height = np.floor(width / scale * ratio + 0.5) * scale
    return tuple(zip(((width - 1) / 2).ravel().tolist(), ((height - 1) / 2).ravel().tolist(), strict=True))
