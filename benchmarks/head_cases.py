"""The rows for the detection heads."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from torchvision.models.detection._utils import BoxCoder

import samebits
from benchmarks import head_inputs, head_loops
from benchmarks.case import Call, Case, Goals, placed
from samebits.check.inputs import Generator

_GOALS: Goals = {"cpu": (3, 10), "cuda": (5, 20)}
_TOP_K = 30_000

_yolo_head = functools.cache(head_inputs.yolo_head)


def head_cases() -> Iterator[Case]:
    yield _detect_case("YOLO, over 0.25", 8, 0.25, _GOALS)
    yield _detect_case("YOLO, over 0.001", 8, 0.001, _GOALS)
    yield _detect_case("YOLO, over 0.001, every class", 8, 0.001, _GOALS, multi_label=True)
    yield _detect_case("YOLO, all pass, every class", 8, 0, {}, multi_label=True)
    yield _detect_case("YOLO, over 0.25", 1, 0.25, {})
    yield _multibox_case("SSD, best 400", 400, _GOALS)
    yield _multibox_case("SSD, no top-k", 6132, {})
    yield _proposal_case()
    yield _decode_case(17_100)
    yield _decode_case(1_000_000)


def _differences(scores_of: Callable[[Any], list[np.ndarray]]) -> Callable[[Any, Any], int]:
    """Counts detections that only one side has, knowing each by its image and score."""

    def count(result: Any, expected: Any) -> int:
        scores = [image[0] for image in result] if isinstance(result, list) else scores_of(result)
        return sum(len(np.setxor1d(*pair)) for pair in zip(scores, scores_of(expected), strict=True))

    return count


def _detect_case(name: str, images: int, threshold: float, goals: Goals, multi_label: bool = False) -> Case:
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

    differences = _differences(
        lambda found: [row[:count] for row, count in zip(found[1], found[4], strict=True)]
    )
    return Case(
        "detect", name, [images, 8400, 80], prepare, goals, equals_torchvision=False, differences=differences
    )


def _multibox_case(name: str, top_k: int, goals: Goals) -> Case:
    def prepare(library: str, device: str | None) -> Call:
        arrays = placed(device, *head_inputs.ssd_head(8))
        if library != "samebits":
            return lambda: head_loops.ssd_loop(*arrays, top_k)
        return lambda: samebits.multibox_detection(*arrays, variances=(0.1, 0.1, 0.1, 0.1), nms_topk=top_k)

    differences = _differences(lambda result: [rows[rows[:, 0] >= 0, 1] for rows in result])
    sizes = [8, 6132, 21]
    return Case(
        "multibox_detection", name, sizes, prepare, goals, equals_torchvision=False, differences=differences
    )


def _proposal_case() -> Case:
    def prepare(library: str, device: str | None) -> Call:
        *arrays, edges = placed(
            device, *head_inputs.rpn_head(8), head_inputs.rpn_anchors() + np.float32([0, 0, 1, 1])
        )
        if library != "samebits":
            return lambda: head_loops.rpn_loop(*arrays, edges)
        return lambda: samebits.proposal(*arrays, scales=(8, 16, 32), output_score=True)

    differences = _differences(lambda result: list(result[1].reshape(8, -1)))
    name, sizes = "RPN, 6,000 to 300", [8, 17_100]
    return Case("proposal", name, sizes, prepare, _GOALS, equals_torchvision=False, differences=differences)


def _decode_case(count: int) -> Case:
    def prepare(library: str, device: str | None) -> Call:
        draw, weights = Generator(5), (10.0, 10.0, 5.0, 5.0)
        deltas, anchors = placed(device, draw.uniform(-3, 3, count, 4).astype("f4"), draw.detections(count))
        if library != "samebits":
            return functools.partial(BoxCoder(weights).decode_single, deltas, anchors)
        return lambda: samebits.decode_boxes(deltas, anchors, weights=weights)

    return Case("decode_boxes", "generated", [count], prepare, {}, equals_torchvision=False)
