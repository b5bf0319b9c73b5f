"""The region proposal network's head, as MXNet defines it."""

from typing import Any

from samebits.core.arrays import FLOATS, NARROW_FLOATS, ArrayLike
from samebits.core.operands import check_shape, deliver, receive
from samebits.core.options import finite_numbers, flag
from samebits.ops.proposal.params import base_reaches, proposal_params
from samebits.runtime.backends import backends_of
from samebits.runtime.entry import operator, replayed

backend_for = backends_of("samebits.ops.proposal")


@operator
@replayed
def proposal(
    cls_prob: ArrayLike,
    bbox_pred: ArrayLike,
    im_info: ArrayLike,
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
        feature_stride: pixels from one cell to the next, at most 4,096.
        output_score: return the scores too.
        iou_loss: the deltas are added to the corners.

    Returns:
        (B * P, 5) rows of image, x1, y1, x2, y2, as `roi_align` takes them. An image with fewer than P boxes
        repeats them in a cycle. With `output_score`, a tuple of that and the (B * P, 1) scores. They are
        float32 unless `cls_prob` or `bbox_pred` is wider, and then float64.

    The limits are those of `detect`, and A is at most 256.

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
    float64 = not NARROW_FLOATS.issuperset((scores.dtype, deltas.dtype))
    options = rpn_pre_nms_top_n, rpn_post_nms_top_n, threshold, rpn_min_size, feature_stride, iou_loss
    params, with_scores = proposal_params(shape, float64, *options), flag("output_score", output_score)
    reaches = base_reaches(finite_numbers("scales", scales), finite_numbers("ratios", ratios), params.stride)
    if shape[1] != 2 * len(reaches):
        raise ValueError(
            f"cls_prob must have {2 * len(reaches)} channels, two for each pair of a ratio and a scale, "
            f"got shape {shape}"
        )
    check_shape(deltas, (shape[0], 2 * shape[1], *shape[2:]), scores)
    check_shape(images, (shape[0], 3), scores)
    regions, best = backend_for(operands).proposal(scores.data, deltas.data, images.data, reaches, params)
    return (
        (deliver(regions, operands), deliver(best, operands)) if with_scores else deliver(regions, operands)
    )
