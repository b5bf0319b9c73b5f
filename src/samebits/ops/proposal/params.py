"""The options of `proposal`, checked and in the exact form that both back ends take."""

import functools
from typing import Any, NamedTuple

import numpy as np

from samebits.core.options import (
    flag,
    integer,
    real_number,
    remembered,
    rounded,
    whole_number,
)
from samebits.ops.heads.params import MAX_ANCHORS_PER_CELL, SelectionParams, check_sizes
from samebits.ops.nms.formulas import PIXEL_IOU
from samebits.ops.nms.params import OverlapThreshold

MAX_STRIDE = 4096  # float32 holds its square exactly


class ProposalParams(NamedTuple):
    float64: bool
    stride: int
    min_size: float
    by_corner: bool
    selection: SelectionParams
    slots: int  # rows for each image


@remembered
def proposal_params(
    shape: tuple[int, int, int, int],
    float64: bool,
    rpn_pre_nms_top_n: Any,
    rpn_post_nms_top_n: Any,
    threshold: Any,
    rpn_min_size: Any,
    feature_stride: Any,
    iou_loss: Any,
) -> ProposalParams:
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
    selection = SelectionParams(top_k, OverlapThreshold(PIXEL_IOU, overlap), False, min(slots, top_k))
    return ProposalParams(float64, stride, min_size, flag("iou_loss", iou_loss), selection, slots)


@functools.lru_cache(maxsize=256)
@np.errstate(all="ignore")
def base_reaches(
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
