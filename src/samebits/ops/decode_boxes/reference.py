"""`decode_boxes` by the book."""

import math
from typing import Any

import numpy as np

from samebits.ops.box_iou.reference import computing_type
from samebits.ops.heads.reference import clipped, exp, one_nan


@np.errstate(all="ignore")
def decode_boxes(
    deltas: np.ndarray, anchors: np.ndarray, *, image_size: Any = None, **coding: Any
) -> np.ndarray:
    centres, reaches, _ = _centres_and_reaches(deltas, anchors, **coding)
    corners = np.concatenate([centres - reaches, centres + reaches], -1)
    if image_size is not None:
        corners = clipped(corners, _upper_corners(image_size, corners))
    return one_nan(corners).astype(deltas.dtype if deltas.dtype == anchors.dtype else corners.dtype)


@np.errstate(all="ignore")
def decode_boxes_backward(
    grad: np.ndarray, deltas: np.ndarray, anchors: np.ndarray, *, image_size: Any = None, **coding: Any
) -> np.ndarray:
    centres, reaches, capped = _centres_and_reaches(deltas, anchors, **coding)
    grad, anchors = grad.astype(centres.dtype), anchors.astype(centres.dtype)
    if image_size is not None:
        corners = np.concatenate([centres - reaches, centres + reaches], -1)
        grad = np.where((corners < 0) | (corners > _upper_corners(image_size, corners)), 0, grad)
    by_low, by_high, sides = grad[..., :2], grad[..., 2:], anchors[..., 2:] - anchors[..., :2]
    total = np.concatenate([(by_low + by_high) * sides, (by_high - by_low) * reaches], -1)
    total = _scaled(total, coding.get("weights"), coding.get("variances"))
    total[..., 2:][capped] = 0
    return one_nan(total).astype(deltas.dtype)


def _scaled(values: np.ndarray, weights: Any, variances: Any) -> np.ndarray:
    if variances is not None:
        return values * np.array(variances, values.dtype)
    return values if weights is None else values / np.array(weights, values.dtype)


def _centres_and_reaches(
    deltas: np.ndarray,
    anchors: np.ndarray,
    weights: Any = None,
    variances: Any = None,
    max_exponent: float | None = math.log(1000 / 16),
) -> tuple[np.ndarray, ...]:
    """Also, where the exponent was over its limit."""
    number = computing_type(deltas, anchors)
    shifts, exponents = np.split(_scaled(deltas.astype(number), weights, variances), 2, -1)
    low, high = np.split(anchors.astype(number), 2, -1)
    middles = low + (high - low) / 2 if variances is None else (low + high) / 2
    cap = number(math.inf if max_exponent is None else max_exponent)
    growth = exp(np.where(exponents > cap, cap, exponents))
    return shifts * (high - low) + middles, growth * (high - low) / 2, exponents > cap


def _upper_corners(image_size: Any, corners: np.ndarray) -> np.ndarray:
    upper = np.asarray(image_size).astype(corners.dtype)[..., [1, 0, 1, 0]]
    return upper.reshape(-1, *[1] * (corners.ndim - 2), 4)
