"""The calls that an audit makes. Each is aimed at one way in which implementations differ."""

from typing import Any, NamedTuple

import numpy as np

from samebits import testing
from samebits.check.inputs import Generator


class Exercise(NamedTuple):
    operator: str
    name: str
    inputs: tuple[Any, ...]
    options: dict[str, Any] | None = None


def built_in() -> list[Exercise]:
    """The first of each operator is an ordinary call."""
    draw = Generator(1)
    clusters = draw.detections(600), draw.distinct_scores(600), 0.5
    pairs = [(f"pairs at IoU {iou}", testing.threshold_pairs(500, iou)) for iou in (0.5, 0.8)]
    suppressions = [
        ("clusters", clusters),
        ("tied scores", testing.tied_scores()),
        *pairs,
        ("large float16 boxes", testing.overflowing_boxes()),
    ]
    exercises = [Exercise("nms", *each) for each in suppressions]
    for name, (boxes, scores, iou) in suppressions:
        labels = draw.integers(3, len(boxes) // 2).repeat(2)  # a pair shares its label
        exercises.append(Exercise("batched_nms", name, (boxes, scores, labels, iou)))

    large = testing.overflowing_boxes(60)[0]
    maps, regions, bins, *sampling = testing.border_regions(200)
    anywhere = draw.regions(40, len(maps), *(side / sampling[0] for side in maps.shape[2:]))
    grad = draw.uniform(-1, 1, len(anywhere), maps.shape[1], *bins).astype("f4")
    pyramid = [draw.uniform(-1, 1, 2, 2, 160 >> level, 200 >> level).astype("f4") for level in range(4)]
    scales = 1 / 4, 1 / 8, 1 / 16, 1 / 32
    deltas = draw.uniform(-1, 1, 300, 4).astype("f4")
    limits = {"score_threshold": 0.25, "iou_threshold": 0.5, "max_detections": 100}
    matrix = draw.uniform(-1, 1, 60, 300).astype("f4")
    return [
        *exercises,
        Exercise("box_iou", "clusters", (clusters[0][:100], clusters[0])),
        Exercise("box_iou", "large float16 boxes", (large, large)),
        Exercise("roi_align", "regions anywhere", (maps, anywhere, bins, *sampling)),
        Exercise("roi_align", "regions on borders", (maps, regions, bins, *sampling)),
        Exercise("roi_align_backward", "regions anywhere", (grad, anywhere, maps.shape, *sampling)),
        Exercise(
            "multiscale_roi_align",
            "four levels",
            (pyramid, draw.regions(20, 2, 640, 800), bins, scales),
            {"sampling_ratio": 2},
        ),
        Exercise("decode_boxes", "clusters", (deltas, clusters[0][:300])),
        Exercise("detect", "tied scores", draw.head(2, 400, 4), limits),
        Exercise("multibox_prior", "one map", (np.zeros((1, 1, 7, 13), "f4"), (0.37, 0.9), (0.8, 2.0))),
        Exercise("multibox_detection", "tied scores", draw.multibox_head(2, 4, 200)),
        Exercise("proposal", "tied scores", draw.proposal_head(1, 12, 6, 8)),
        Exercise("reduce", "column sums", (matrix, 0, "sum")),
        Exercise("reduce", "row sums", (matrix, 1, "sum")),
        Exercise("reduce", "means of bytes", (draw.numbers("u1", 600, 14), 1, "avg")),
    ]
