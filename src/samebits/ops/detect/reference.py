"""`detect` by the book: a loop over images."""

from typing import Any

import numpy as np

from samebits.ops.box_iou.reference import computing_type, corners_and_area
from samebits.ops.heads.reference import clipped, one_nan, sigmoid as activate
from samebits.ops.nms.reference import batched_nms, ranked_rows


@np.errstate(all="ignore")
def detect(
    boxes: np.ndarray,
    scores: np.ndarray,
    *,
    score_threshold: float | None,
    iou_threshold: float,
    max_detections: int,
    fmt: str = "xyxy",
    sigmoid: bool = False,
    multi_label: bool = False,
    image_size: Any = None,
    min_size: float | None = None,
    pre_nms_top_k: int | None = None,
    class_agnostic: bool = False,
    metric: str = "iou",
) -> tuple[np.ndarray, ...]:
    number, images = computing_type(boxes), len(scores)
    all_boxes = np.zeros((images, max_detections, 4), boxes.dtype if boxes.dtype.kind == "f" else number)
    all_scores = np.zeros((images, max_detections), scores.dtype)
    all_labels, all_anchors = np.full((2, images, max_detections), -1)
    counts = np.zeros(images, np.int64)
    for image in range(images if scores.size else 0):
        size = None if image_size is None else np.broadcast_to(image_size, (images, 2))[image]
        corners, score, label, anchor = candidates(
            boxes[image], scores[image], fmt, sigmoid, multi_label, size
        )
        rows = np.array(ranked_rows(score, score_threshold), np.int64)
        if min_size is not None:
            rows = rows[(corners[rows, 2:] - corners[rows, :2] >= number(min_size)).all(1)]
        rows = rows[:pre_nms_top_k]
        groups = label[rows] * (not class_agnostic)
        rows = rows[batched_nms(corners[rows], score[rows], groups, iou_threshold, metric=metric)][
            :max_detections
        ]

        filled = image, slice(len(rows))
        all_boxes[filled], all_scores[filled] = one_nan(corners[rows]), one_nan(score[rows])
        all_labels[filled], all_anchors[filled], counts[image] = label[rows], anchor[rows], len(rows)
    return all_boxes, all_scores, all_labels, all_anchors, counts


def candidates(
    boxes: np.ndarray, scores: np.ndarray, fmt: str, sigmoid: bool, multi_label: bool, size: Any
) -> tuple[np.ndarray, ...]:
    """One image's corners, scores, classes and anchors, before any is filtered out."""
    number, (anchors, classes) = computing_type(boxes), scores.shape
    activated = scores.astype(computing_type(scores))
    if sigmoid:
        activated = activate(activated)
    if multi_label:
        anchor, label = np.divmod(np.arange(anchors * classes), classes)
    else:
        anchor, label = np.arange(anchors), activated.argmax(1)  # the first NaN, else the first best
    own = boxes[anchor] if boxes.ndim == 2 else boxes[anchor, label]
    corners = np.stack(corners_and_area(own.astype(number), fmt)[:4], 1)
    if size is not None:
        height, width = size.astype(number)
        corners = clipped(corners, np.array([width, height, width, height]))
    return corners, activated[anchor, label], label, anchor
