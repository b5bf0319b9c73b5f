"""`multibox_prior` and `multibox_detection` by the book."""

from typing import Any

import numpy as np

from samebits.ops.box_iou.reference import box_iou, computing_type
from samebits.ops.decode_boxes.reference import decode_boxes
from samebits.ops.heads.reference import clipped, one_nan
from samebits.ops.nms.reference import ranked_rows


@np.errstate(all="ignore")
def multibox_prior(
    data: np.ndarray,
    sizes: Any = (1,),
    ratios: Any = (1,),
    clip: bool = False,
    steps: Any = (-1, -1),
    offsets: Any = (0.5, 0.5),
) -> np.ndarray:
    height, width = data.shape[2:]
    sizes, ratios, steps, offsets = (np.array(each, "f4") for each in (sizes, ratios, steps, offsets))
    if min(steps) <= 0:
        steps = 1 / np.array([height, width], "f4")
    shapes = [(size, ratios[0]) for size in sizes] + [(sizes[0], ratio) for ratio in ratios[1:]]
    rows = []
    for row, column in np.ndindex(height, width):
        x, y = (column + offsets[1]) * steps[1], (row + offsets[0]) * steps[0]
        for size, ratio in shapes:
            across, down = size * height / width * np.sqrt(ratio) / 2, size / np.sqrt(ratio) / 2
            rows.append([x - across, y - down, x + across, y + down])
    corners = np.array(rows, "f4").reshape(1, -1, 4)
    return one_nan(clipped(corners, np.ones(4, "f4")) if clip else corners)


@np.errstate(all="ignore")
def multibox_detection(
    cls_prob: np.ndarray,
    loc_pred: np.ndarray,
    anchor: np.ndarray,
    clip: bool = True,
    threshold: float = 0.01,
    background_id: int = 0,
    nms_threshold: float = 0.5,
    force_suppress: bool = False,
    variances: Any = (0.1, 0.1, 0.2, 0.2),
    nms_topk: int = -1,
) -> np.ndarray:
    number, (images, _, anchors) = computing_type(cls_prob, loc_pred, anchor), cls_prob.shape
    min_iou = np.float32(nms_threshold)
    result = np.full((images, anchors, 6), -1, number)
    for image in range(images):
        rows = candidates(cls_prob[image], loc_pred[image], anchor[0], clip, threshold, variances)
        if 0 < min_iou <= 1:
            rows = rows[ranked_rows(rows[:, 1])[: nms_topk if nms_topk > 0 else None]]
            for place, row in enumerate(rows):
                if row[0] >= 0:
                    later = rows[place + 1 :]
                    overlaps = box_iou(row[None, 2:], later[:, 2:])[0] >= min_iou
                    later[overlaps & (force_suppress | (later[:, 0] == row[0])), 0] = -1
        result[image, : len(rows)] = rows
    return result


def candidates(
    cls_prob: np.ndarray,
    loc_pred: np.ndarray,
    anchor: np.ndarray,
    clip: bool,
    threshold: float,
    variances: Any,
) -> np.ndarray:
    """One image's valid anchors, as rows of id, score and corners."""
    number = computing_type(cls_prob, loc_pred, anchor)
    scores, ids = np.full((2, len(anchor)), -1, number)
    for label in range(1, len(cls_prob)):
        better = cls_prob[label] > scores
        scores[better], ids[better] = cls_prob[label, better], label - 1
    deltas = loc_pred.reshape(-1, 4).astype(number)
    boxes = decode_boxes(
        deltas, anchor.astype(number), variances=np.array(variances, "f4"), max_exponent=None
    )
    if clip:
        boxes = np.where(boxes < 1, boxes, 1)
        boxes = np.where(boxes > 0, boxes, 0)
    return np.column_stack([ids, scores, boxes])[(ids >= 0) & (scores >= np.float32(threshold))]
