"""How time and memory grow from a usual size to ten times that, or to past 2^31 values."""

import functools
import tracemalloc
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

import samebits
from benchmarks import head_inputs, roi_cases
from benchmarks.case import Call, placed
from benchmarks.measure import time_in_turns
from samebits.check.inputs import Generator


class Growth(NamedTuple):
    operator: str
    name: str
    sizes: tuple[int, int]
    prepare: Callable[[int, str | None], Call]  # takes a size, and a device or None for NumPy


def growth_cases() -> Iterator[Growth]:
    boxes = 100_000, 1_000_000
    yield Growth("nms", "clustered boxes", boxes, functools.partial(_nms, 6))
    yield Growth("nms", "boxes around 100 objects", boxes, functools.partial(_nms, None))
    yield Growth("batched_nms", "labels of 100 boxes each", (1000, 10_000), _batched_nms)
    for operator in ("roi_align", "roi_align_backward"):
        yield Growth(operator, "regions", (1000, 10_000), functools.partial(_roi_align, operator))
    yield Growth("detect", "YOLO images, over 0.001", (8, 64), _detect)
    yield Growth("reduce", "uint8 values, dim 1", (4640 * 46_400, 46_400**2), _reduce)


def measure_growth(case: Growth, device: str) -> dict[str, Any]:
    timings = []
    for size in case.sizes:
        call = case.prepare(size, None if device == "cpu" else device)
        call()
        timing = time_in_turns({"samebits": call}, device, lambda _: 0)["samebits"]
        if device == "cpu":  # NumPy and Numba both report to it
            tracemalloc.start()
            call()
            timing["peak_bytes"] = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
        timings.append({name: timing[name] for name in ("median_us", "quartiles_us", "peak_bytes")})
    return {"operator": case.operator, "input": case.name, "sizes": case.sizes, "timings": timings}


def _nms(per_object: int | None, size: int, device: str | None) -> Call:
    draw = Generator(6)
    arrays = (
        draw.detections(size, per_object=per_object or size // 100),
        draw.uniform(0, 1, size).astype("f4"),
    )
    return functools.partial(samebits.nms, *placed(device, *arrays), 0.5)


def _batched_nms(labels: int, device: str | None) -> Call:
    """All labels share one field."""
    draw, size = Generator(6), 100 * labels
    boxes = np.concatenate([draw.detections(100) for _ in range(labels)])
    arrays, order = (
        (boxes, draw.uniform(0, 1, size).astype("f4"), np.arange(size) // 100),
        draw.bits(size).argsort(),
    )
    return functools.partial(samebits.batched_nms, *placed(device, *(each[order] for each in arrays)), 0.5)


def _roi_align(operator: str, regions: int, device: str | None) -> Call:
    forward, shape = operator == "roi_align", roi_cases.SHAPE
    values = np.resize(roi_cases.values(*shape), shape if forward else (regions, shape[1], 7, 7))
    arrays = placed(device, values, roi_cases.regions("scattered", regions))
    return functools.partial(
        getattr(samebits, operator), *arrays, 7 if forward else shape, roi_cases.SCALE, 2, True
    )


def _detect(images: int, device: str | None) -> Call:
    rows = placed(device, np.tile(head_inputs.yolo_head(8), (images // 8, 1, 1)))[0].mT
    options = {"score_threshold": 0.001, "iou_threshold": 0.7, "max_detections": 300, "fmt": "cxcywh"}
    return functools.partial(samebits.detect, rows[..., :4], rows[..., 4:], **options)


def _reduce(size: int, device: str | None) -> Call:
    matrix = np.tile(Generator(6).numbers("u1", 40, 46_400), (size // (40 * 46_400), 1))
    return functools.partial(samebits.reduce, *placed(device, matrix), 1)
