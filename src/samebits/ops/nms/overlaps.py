"""The IoU of chosen pairs of boxes: by the contract, and exactly."""

from collections.abc import Iterator
from fractions import Fraction

import numpy as np

from samebits.ops.box_iou import reference
from samebits.ops.box_iou.reference import computing_type

_BLOCK = 64  # boxes that are compared with all their neighbours at once


def pair_iou(boxes: np.ndarray, first: np.ndarray, second: np.ndarray, metric: str = "iou") -> np.ndarray:
    """Of each row in `first` with its fellow in `second`, in the arithmetic of the boxes' type."""
    one, other = (
        boxes.take(rows, 0)[:, None].astype(computing_type(boxes), copy=False) for rows in (first, second)
    )
    return reference.box_iou(one, other, metric=metric)[:, 0, 0].astype(np.float64)


def exact_iou(first: np.ndarray, second: np.ndarray, metric: str = "iou") -> Fraction:
    if not np.isfinite([first, second]).all():
        return Fraction(0)
    a, b = ([Fraction(value) for value in box.tolist()] for box in (first, second))
    width, height = (min(a[axis + 2], b[axis + 2]) - max(a[axis], b[axis]) for axis in (0, 1))
    if width <= 0 or height <= 0:
        return Fraction(0)
    areas = [(box[2] - box[0]) * (box[3] - box[1]) for box in (a, b)]
    return width * height / (sum(areas) - width * height if metric == "iou" else min(areas))


def touching_pairs(
    boxes: np.ndarray, labels: np.ndarray, first: np.ndarray, second: np.ndarray, everywhere: bool = False
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Batches of the pairs of two different rows, one from each list, that touch and share a label."""
    boxes = np.zeros(boxes.shape) if everywhere else boxes.astype(np.float64)
    boxes[np.isnan(boxes).any(1)] = np.inf, np.inf, -np.inf, -np.inf
    first, second = (rows[boxes[rows, 0].argsort(kind="stable")] for rows in (first, second))
    left, top, right, bottom = boxes[second].T.copy()
    reach, own_labels = np.maximum.accumulate(right), labels[second]
    for start in range(0, len(first), _BLOCK):
        rows = first[start : start + _BLOCK]
        x1, y1, x2, y2 = boxes[rows].T[..., None]
        near = np.arange(reach.searchsorted(x1.min()), left.searchsorted(x2.max(), "right"))
        near = near[right[near] >= x1.min()]
        touch = (left[near] <= x2) & (right[near] >= x1) & (top[near] <= y2) & (bottom[near] >= y1)
        one, other = np.divmod(
            np.flatnonzero(touch & (own_labels[near] == labels[rows, None])), max(len(near), 1)
        )
        one, other = rows[one], second[near[other]]
        yield one[one != other], other[one != other]
