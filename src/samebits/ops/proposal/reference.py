"""`proposal` by the book."""

from typing import Any

import numpy as np

from samebits.ops.box_iou.reference import computing_type
from samebits.ops.heads.reference import clipped, exp, one_nan
from samebits.ops.nms.reference import ranked_rows


@np.errstate(all="ignore")
def proposal(
    cls_prob: np.ndarray,
    bbox_pred: np.ndarray,
    im_info: np.ndarray,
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
    result = np.empty((len(cls_prob), rpn_post_nms_top_n, 6), computing_type(cls_prob, bbox_pred))
    for image, info in enumerate(im_info):
        boxes, scores = candidates(
            cls_prob[image], bbox_pred[image], info, rpn_min_size, scales, ratios, feature_stride, iou_loss
        )
        ranked = ranked_rows(scores)[: rpn_pre_nms_top_n if rpn_pre_nms_top_n > 0 else None]
        kept = _greedy(boxes, np.array(ranked), np.float32(threshold), rpn_post_nms_top_n)
        for slot in range(rpn_post_nms_top_n):
            result[image, slot] = image, *boxes[kept[slot % len(kept)]], scores[kept[slot % len(kept)]]
    rows = one_nan(result).reshape(-1, 6)
    return (rows[:, :5], rows[:, 5:]) if output_score else rows[:, :5]


def candidates(
    cls_prob: np.ndarray,
    bbox_pred: np.ndarray,
    im_info: np.ndarray,
    min_size: int,
    scales: Any,
    ratios: Any,
    stride: int,
    iou_loss: bool,
) -> tuple[np.ndarray, np.ndarray]:
    """One image's boxes and scores, before ranking."""
    number = computing_type(cls_prob, bbox_pred)
    bases = _base_anchors(scales, ratios, stride, number)
    row, column, base = np.indices((*cls_prob.shape[1:], len(bases))).reshape(3, -1)
    cells = np.column_stack([column, row])
    anchors = bases[base] + (np.tile(cells, 2) * stride).astype(number)
    height, width, scale = im_info.astype(number)
    scores = cls_prob[len(bases) + base, row, column].astype(number)
    deltas = bbox_pred.transpose(1, 2, 0).reshape(-1, 4).astype(number)
    boxes = anchors + deltas if iou_loss else _decoded(anchors, deltas)
    boxes = clipped(boxes, np.array([width, height, width, height]) - 1)
    scores[~(cells < np.trunc(np.array([width, height]) / stride)).all(1)] = -1
    least = np.float32(min_size) * scale
    small = (boxes[:, 2:] - boxes[:, :2] + 1 < least).any(1)
    boxes[small] += np.array([-least, -least, least, least]) / 2
    scores[small] = -1
    return boxes, scores


def _base_anchors(scales: Any, ratios: Any, stride: int, number: type[np.floating]) -> np.ndarray:
    reaches = []
    for ratio in np.array(ratios, "f4"):
        for scale in np.array(scales, "f4"):
            width = np.floor(np.sqrt(np.floor(stride * stride / ratio)) + 0.5) * scale
            height = np.floor(width / scale * ratio + 0.5) * scale
            reaches.append([-(width - 1) / 2, -(height - 1) / 2, (width - 1) / 2, (height - 1) / 2])
    return (stride - 1) / 2 + np.array(reaches, number)


def _decoded(anchors: np.ndarray, deltas: np.ndarray) -> np.ndarray:
    sides = anchors[:, 2:] - anchors[:, :2] + 1
    centres = (deltas[:, :2] * sides + (anchors[:, :2] + (sides - 1) / 2)).astype(np.float64)
    reaches = ((exp(deltas[:, 2:]) * sides).astype(np.float64) - 1) / 2
    return np.hstack([centres - reaches, centres + reaches]).astype(anchors.dtype)


def _greedy(boxes: np.ndarray, alive: np.ndarray, threshold: np.float32, limit: int) -> list[int]:
    areas = (boxes[:, 2:] - boxes[:, :2] + 1).prod(1)
    areas[areas == -np.inf] = np.nan
    kept: list[int] = []
    while len(alive) and len(kept) < limit:
        best, alive = alive[0], alive[1:]
        kept.append(best)
        low, high = (
            np.maximum(boxes[best, :2], boxes[alive, :2]),
            np.minimum(boxes[best, 2:], boxes[alive, 2:]),
        )
        intersection = np.maximum(high - low + 1, 0).prod(1)
        alive = alive[~(intersection / (areas[best] + areas[alive] - intersection) > threshold)]
    return kept
