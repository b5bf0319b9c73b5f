"""The rows for `detect`."""

import functools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

import samebits
from benchmarks import head_inputs, head_loops
from benchmarks.case import Call, Case, Goals, Growth, placed
from benchmarks.heads import GOALS, differences_in

_TOP_K = 30_000
_yolo_head = functools.cache(head_inputs.yolo_head)


def cases(_workloads: Path | None) -> Iterator[Case | Growth]:
    yield _case("YOLO, over 0.25", 8, 0.25, GOALS)
    yield _case("YOLO, over 0.001", 8, 0.001, GOALS)
    yield _case("YOLO, over 0.001, every class", 8, 0.001, GOALS, multi_label=True)
    yield _case("YOLO, all pass, every class", 8, 0, {}, multi_label=True)
    yield _case("YOLO, over 0.25", 1, 0.25, {})
    yield Growth("detect", "YOLO images, over 0.001", (8, 64), _growing_batch)


def _case(name: str, images: int, threshold: float, goals: Goals, multi_label: bool = False) -> Case:
    options = {
        "score_threshold": threshold,
        "multi_label": multi_label,
        "pre_nms_top_k": _TOP_K,
        "fmt": "cxcywh",
    }

    def prepare(library: str, device: str | None) -> Call:
        (head,) = placed(device, _yolo_head(images))
        if library != "samebits":
            return lambda: head_loops.yolo_loop(head, threshold, multi_label, _TOP_K)

        def call() -> Any:
            rows = head.mT
            return samebits.detect(
                rows[..., :4], rows[..., 4:], iou_threshold=0.7, max_detections=300, **options
            )

        return call

    differences = differences_in(
        lambda found: [row[:count] for row, count in zip(found[1], found[4], strict=True)]
    )
    return Case(
        "detect", name, [images, 8400, 80], prepare, goals, equals_torchvision=False, differences=differences
    )


def _growing_batch(images: int, device: str | None) -> Call:
    rows = placed(device, np.tile(head_inputs.yolo_head(8), (images // 8, 1, 1)))[0].mT
    options = {"score_threshold": 0.001, "iou_threshold": 0.7, "max_detections": 300, "fmt": "cxcywh"}
    return functools.partial(samebits.detect, rows[..., :4], rows[..., 4:], **options)
