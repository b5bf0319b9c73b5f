"""`box_iou` by the book."""

import numpy as np


def computing_type(*arrays: np.ndarray) -> type[np.floating]:
    narrow = all(array.dtype.kind == "f" and array.dtype.itemsize <= 4 for array in arrays)
    return np.float32 if narrow else np.float64


@np.errstate(all="ignore")
def box_iou(boxes1: np.ndarray, boxes2: np.ndarray, fmt: str = "xyxy") -> np.ndarray:
    number = computing_type(boxes1, boxes2)
    left1, top1, right1, bottom1, area1 = _corners_and_area(boxes1.astype(number)[..., :, None, :], fmt)
    left2, top2, right2, bottom2, area2 = _corners_and_area(boxes2.astype(number)[..., None, :, :], fmt)
    width = np.maximum(np.minimum(right1, right2) - np.maximum(left1, left2), 0)
    height = np.maximum(np.minimum(bottom1, bottom2) - np.maximum(top1, top2), 0)
    intersection = width * height
    union = (area1 + area2) - intersection
    quotient = intersection / union
    iou = np.where((intersection > 0) & (union > 0) & ~np.isnan(quotient), quotient, 0)
    return iou.astype(np.float64 if "float64" in (boxes1.dtype.name, boxes2.dtype.name) else np.float32)


def _corners_and_area(boxes: np.ndarray, fmt: str) -> tuple[np.ndarray, ...]:
    a, b, c, d = np.moveaxis(boxes, -1, 0)
    if fmt == "xyxy":
        return a, b, c, d, (c - a) * (d - b)
    if fmt == "xywh":
        return a, b, a + c, b + d, c * d
    return a - c / 2, b - d / 2, a + c / 2, b + d / 2, c * d
