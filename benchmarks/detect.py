"""The rows for `detect`."""

import functools
import itertools
import math
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch

import samebits
from benchmarks import head_inputs, head_loops
from benchmarks.case import Call, Case, Goals, Growth, placed
from benchmarks.heads import GOALS, differences_in
from benchmarks.nms_peers import from_ultralytics
from samebits.core.generator import Generator

_TOP_K = 30_000
_QUERY_HEADS: dict[str, tuple[str, int, int, dict[str, Any]]] = {  # processor, queries, columns and options
    "DETR": ("DetrImageProcessor", 100, 92, {"softmax": True, "background": -1}),
    "RT-DETR": ("RTDetrImageProcessor", 300, 80, {"sigmoid": True, "multi_label": True}),
}
_yolo_head = functools.cache(head_inputs.yolo_head)


def cases(_workloads: Path | None) -> Iterator[Case | Growth]:
    yield _case("YOLO, over 0.25", 8, 0.25, GOALS)
    yield _case("YOLO, over 0.001", 8, 0.001, GOALS)
    yield _case("YOLO, over 0.001, every class", 8, 0.001, GOALS, multi_label=True)
    yield _case("YOLO, all pass, every class", 8, 0, {}, multi_label=True)
    yield _case("YOLO, over 0.25", 1, 0.25, {})
    if find_spec("transformers"):
        yield from itertools.starmap(_transformers_case, itertools.product(_QUERY_HEADS, (8, 1), (0.5, 0)))
    if find_spec("ultralytics"):
        yield from itertools.starmap(_oriented_case, ((8, 0.25), (8, 0.01), (1, 0.25)))
    yield Growth("detect", "YOLO images, over 0.001", (8, 64), _growing_batch)
    yield Growth("detect", "candidates around 100 objects, no top-k", (30_000, 300_000), _growing_candidates)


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

    differences = differences_in(functools.partial(_filled_rows, 1))
    return Case(
        "detect", name, [images, 8400, 80], prepare, goals, equals_torchvision=False, differences=differences
    )


def _transformers_case(model: str, images: int, threshold: float) -> Case:
    processor, queries, columns, head = _QUERY_HEADS[model]
    options = {"score_threshold": threshold, "iou_threshold": None, "max_detections": queries, **head}

    def prepare(library: str, device: str | None) -> Call:
        arrays = head_inputs.query_head(images, queries, columns, "background" in head)
        boxes, logits, sizes = placed(device, *arrays, np.tile([480, 640], (images, 1)))
        if library == "samebits":
            return lambda: samebits.detect(boxes, logits, fmt="cxcywh", original_size=sizes, **options)
        import transformers

        process = getattr(transformers, processor)().post_process_object_detection
        outputs = SimpleNamespace(logits=logits, pred_boxes=boxes)
        return lambda: [(each["boxes"], each["labels"]) for each in process(outputs, threshold, sizes)]

    return Case(
        "detect",
        f"{model}, over {threshold}",
        [images, queries, columns],
        prepare,
        GOALS if images > 1 else {},
        equals_torchvision=False,
        differences=differences_in(functools.partial(_filled_rows, 0)),  # by corners: their exp is not ours
        peers=dict.fromkeys(("cpu", "cuda"), "transformers"),
    )


def _oriented_case(images: int, threshold: float) -> Case:
    """Ultralytics estimates overlaps from Gaussians, and lets suppressed boxes suppress: results differ."""
    limits: dict[str, Any] = {"score_threshold": threshold, "iou_threshold": 0.7, "max_detections": 300}

    def prepare(library: str, device: str | None) -> Call:
        (head,) = placed(device, head_inputs.oriented_head(images))
        if library != "samebits":
            non_max_suppression = from_ultralytics("nms").non_max_suppression
            options = {"nc": 15, "rotated": True, "max_time_img": 100}
            return lambda: [(rows[:, 4],) for rows in non_max_suppression(head, threshold, 0.7, **options)]
        join = torch.cat if device else np.concatenate

        def call() -> Any:
            boxes = join([head[:, :4], head[:, -1:] * (-180 / math.pi)], 1)
            return samebits.detect(boxes.mT, head[:, 4:-1].mT, fmt="cxcywhr", pre_nms_top_k=_TOP_K, **limits)

        return call

    return Case(
        "detect",
        f"YOLO OBB, over {threshold}",
        [images, 21_504, 15],
        prepare,
        GOALS if images > 1 else {},
        equals_torchvision=False,
        differences=differences_in(functools.partial(_filled_rows, 1)),
        peers=dict.fromkeys(("cpu", "cuda"), "Ultralytics"),
    )


def _filled_rows(field: int, found: Any) -> list[np.ndarray]:
    return [row[:count] for row, count in zip(found[field], found[4], strict=True)]


def _growing_batch(images: int, device: str | None) -> Call:
    rows = placed(device, np.tile(head_inputs.yolo_head(8), (images // 8, 1, 1)))[0].mT
    options = {"score_threshold": 0.001, "iou_threshold": 0.7, "max_detections": 300, "fmt": "cxcywh"}
    return functools.partial(samebits.detect, rows[..., :4], rows[..., 4:], **options)


def _growing_candidates(size: int, device: str | None) -> Call:
    boxes, scores = placed(device, *head_inputs.ranked_by_object(Generator(3), size))
    options = {"score_threshold": None, "iou_threshold": 0.5, "max_detections": 300}
    return functools.partial(samebits.detect, boxes[None], scores[None, :, None], **options)
