"""Synthetic input for SAHI and pycocotools, in their own types."""

import contextlib
import io
from typing import Any

import numpy as np

from samebits.core.generator import Generator


def tiled_predictions(count: int) -> np.ndarray:
    """Corners, a score and one of ten categories. Four tiles see each object, and each cuts it otherwise."""
    draw, objects = Generator(count), count // 4
    corners = draw.uniform(0, 100 * objects**0.5, objects, 2)
    boxes = np.hstack([corners, corners + draw.uniform(30, 90, objects, 2)]).repeat(4, 0)
    boxes += draw.uniform(0, 10, count, 4) * [1, 1, -1, -1]
    rows = np.column_stack([boxes, draw.uniform(0.3, 1, count), draw.integers(10, objects).repeat(4)])
    return rows[draw.uniform(0, 1, count).argsort()].astype("f4")


def coco_evaluation(images: int, categories: int, kind: str = "bbox") -> Any:
    """A `COCOeval`. An image has 7 objects of three categories, and 100 detections, a fifth of them wrong."""
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    draw, truths, detections = Generator(images), [], []
    for image in range(images):
        boxes = np.hstack([draw.uniform(20, 400, 7, 2), draw.uniform(20, 200, 7, 2)]).round(2)
        labels = draw.integers(categories, 3)[draw.integers(3, 7)]
        for (x, y, width, height), label in zip(boxes.tolist(), labels.tolist(), strict=True):
            outline = [x, y, x + width, y, x + width, y + height, x, y + height]
            truth = {"id": len(truths) + 1, "image_id": image, "category_id": label, "area": width * height}
            truth |= {"bbox": [x, y, width, height], "segmentation": [outline]}
            truths.append(truth | {"iscrowd": int(len(truths) % 20 == 0)})
        seen = draw.integers(7, 100)
        guesses = np.where(np.arange(100) % 5, labels[seen], draw.integers(categories, 100))
        moved, scores = boxes[seen] + draw.uniform(-15, 15, 100, 4), draw.uniform(0, 1, 100)
        detections += [
            {"image_id": image, "category_id": label, "bbox": box, "score": score}
            for box, score, label in zip(moved.tolist(), scores.tolist(), guesses.tolist(), strict=True)
        ]
    with contextlib.redirect_stdout(io.StringIO()):
        truth_set = COCO()
        truth_set.dataset = {
            "info": {},
            "images": [{"id": image, "height": 640, "width": 640} for image in range(images)],
            "categories": [{"id": label} for label in range(categories)],
            "annotations": truths,
        }
        truth_set.createIndex()
        return COCOeval(truth_set, truth_set.loadRes(detections), kind)
