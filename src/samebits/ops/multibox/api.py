"""The SSD head as MXNet defines it: its anchors, and its detections."""

import warnings
from typing import Any

from samebits.core.arrays import FLOATS, NARROW_FLOATS, ArrayLike, ArrayT, Like
from samebits.core.operands import check_shape, deliver, receive
from samebits.core.options import finite_numbers, flag, integer, rounded
from samebits.ops.multibox.params import multibox_params, prior_params
from samebits.runtime.backends import backends_of
from samebits.runtime.entry import operator

backend_for = backends_of("samebits.ops.multibox")


@operator
def multibox_prior(
    data: Like[ArrayT],
    sizes: Any = (1.0,),
    ratios: Any = (1.0,),
    clip: bool = False,
    steps: Any = (-1.0, -1.0),
    offsets: Any = (0.5, 0.5),
) -> ArrayT:
    """The anchors of MXNet's `MultiBoxPrior`, bit for bit as its CPU makes them.

    Args:
        data: (N, C, H, W). Only H, W and the device matter.
        sizes: the anchors' sides, as fractions of the image's height. Each goes with the first ratio.
        ratios: widths over heights. Each after the first goes with the first size. A cell has at most 256
            anchors.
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
    priors = prior_params(*shape[2:], *lists, *pairs, flag("clip", clip))
    return deliver(backend_for(operands).multibox_prior(operands[0].data, priors), operands)


@operator
def multibox_detection(
    cls_prob: Like[ArrayT],
    loc_pred: ArrayLike,
    anchor: ArrayLike,
    clip: bool = True,
    threshold: float = 0.01,
    background_id: int = 0,
    nms_threshold: float = 0.5,
    force_suppress: bool = False,
    variances: Any = (0.1, 0.1, 0.2, 0.2),
    nms_topk: int = -1,
) -> ArrayT:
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

    The limits are those of `detect`.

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
    float64 = not NARROW_FLOATS.issuperset((scores.dtype, deltas.dtype, anchors.dtype))
    params = multibox_params(
        shape, scores.dtype, float64, clip, threshold, nms_threshold, force_suppress, nms_topk
    )
    factors = rounded(finite_numbers("variances", variances, 4))
    if integer("background_id", background_id) != 0:
        warnings.warn("background_id is ignored, as in MXNet: class 0 is the background", stacklevel=3)
    backend = backend_for(operands)
    return deliver(
        backend.multibox_detection(scores.data, deltas.data, anchors.data, factors, params), operands
    )
