"""`detect` as the checker judges it: one NMS for each image."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from samebits.ops.detect.reference import candidates
from samebits.ops.heads.adapter import Head
from samebits.ops.nms.adapter import (
    Answer,
    Image,
    UnreadableError,
    checked_results,
    passing_scores,
)


def images(
    dtypes: Mapping[str, str], boxes: Any, scores: Any, max_detections: int, **options: Any
) -> list[Image]:
    sizes = options["image_size"]
    shape = len(scores), int(max_detections)

    def image(number: int) -> Image:
        size = None if sizes is None else np.broadcast_to(sizes, (len(scores), 2))[number]
        corners, values, classes, anchors = candidates(
            boxes[number], scores[number], options["fmt"], options["sigmoid"], options["multi_label"], size
        )
        exact_boxes = options["fmt"] == "xyxy" and size is None
        head = Head(dtypes, corners, values, exact_boxes=exact_boxes, exact_scores=not options["sigmoid"])
        passing = [
            passing_scores(values + sign * head.score_blur, options["score_threshold"]) for sign in (1, -1)
        ]
        if options["min_size"] is not None:
            sides = (corners[:, 2:] - corners[:, :2]).min(1)
            for mask, sign in zip(passing, (1, -1), strict=True):
                mask &= sides + sign * head.blur >= corners.dtype.type(options["min_size"])
        labels = classes * (not options["class_agnostic"])
        test, cuts = (options["iou_threshold"], options["metric"]), (options["pre_nms_top_k"], shape[1])
        selection = head.selection(labels, *test, passing[0], passing[1], *cuts)

        def read(results: Sequence[np.ndarray]) -> Answer:
            *columns, counts = checked_results(results, [(*shape, 4), shape, shape, shape, shape[:1]])
            count = int(counts[number])
            padded = (
                column[number, count:] == fill for column, fill in zip(columns, (0, 0, -1, -1), strict=True)
            )
            if not 0 <= count <= shape[1] or not all(each.all() for each in padded):
                raise UnreadableError(f"counts {count} detections, but the rows after those are not padding")
            found = zip(*(column[number, :count] for column in columns), strict=True)
            kept = head.rows(
                (box, score, (classes == label) & (anchors == anchor)) for box, score, label, anchor in found
            )
            return Answer(kept, kept)

        return Image(selection, read)

    return [image(number) for number in range(len(scores) if scores.size else 0)]
