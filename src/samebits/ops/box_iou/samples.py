"""Sample inputs of `box_iou` and its gradient."""

import math
from collections.abc import Iterator

import numpy as np

from samebits.core.arrays import FLOATS
from samebits.core.chance import FLOAT_TYPES, Chance
from samebits.core.generator import Generator
from samebits.core.options import BOX_FORMATS
from samebits.core.samples import Case, Sample, Samples, Zeros


def _case(dtype: str, fmt: str) -> Case:
    def arrays(draw: Generator) -> tuple[np.ndarray, ...]:
        boxes = draw.spoiled(draw.detections(180, dtype), one_in=40)
        return boxes[:40].reshape(2, 20, 4), boxes[40:]

    return Case(f"box_iou/{fmt}/{dtype}", arrays, {"fmt": fmt})


def _backward_case(dtype: str, fmt: str) -> Case:
    def arrays(draw: Generator) -> tuple[np.ndarray, ...]:
        boxes = draw.spoiled(draw.detections(36, dtype, per_object=40), one_in=40)
        return draw.uniform(-1, 1, 24, 16).astype(np.promote_types(dtype, "f4")), boxes[:24], boxes[20:]

    return Case(f"box_iou_backward/{fmt}/{dtype}", arrays, {"fmt": fmt})


def _ordinary() -> Iterator[Sample]:
    boxes = Generator(1).detections(60)
    yield Sample((boxes[:10], boxes))
    yield Sample((boxes.reshape(3, 20, 4), boxes[:7].astype("f8"), "xywh"), name="broadcast")


def _audit() -> Iterator[Sample]:
    clusters, large = Generator(1).detections(600), (4 * Generator(0).detections(60, "f8")).astype("f2")
    yield Sample((clusters[:100], clusters), name="clusters")
    yield Sample((large, large), name="large float16 boxes")


def _launches(zeros: Zeros, dtype: str, _: str) -> Iterator[Sample]:
    for fmt, width in (("xyxy", 600), ("xywh", 200), ("cxcywh", 20), ("xyxy", 2)):
        yield Sample((zeros(dtype, 9, 4), zeros(dtype, width, 4), fmt))


def _backward_launches(zeros: Zeros, dtype: str, _: str) -> Iterator[Sample]:
    if dtype in FLOATS:
        fmt = {"float32": "xyxy", "float64": "xywh"}.get(dtype, "cxcywh")
        yield Sample((zeros("float32", 9, 9), zeros(dtype, 9, 4), zeros(dtype, 9, 4), fmt))
    if dtype == "float16":
        yield Sample((zeros("float32", 9, 9), zeros(dtype, 9, 4), zeros("float64", 9, 4), "cxcywh"))


def _random(chance: Chance) -> Sample:
    dtype, sets = chance.fixed(FLOAT_TYPES), chance.free([(), (1,), (3,)])
    height, width = chance.size(60), chance.size(1200)
    first = chance.boxes(math.prod(sets) * height, dtype).reshape(*sets, height, 4)
    return Sample((first, chance.boxes(width, dtype), chance.fixed(BOX_FORMATS)))


BOX_IOU = Samples(
    cases=[
        _case(dtype, fmt) for dtype in ("float16", "float32", "float64") for fmt in ("xyxy", "xywh", "cxcywh")
    ],
    ordinary=_ordinary,
    audit=_audit,
    launches=_launches,
    random=_random,
    switches=[{"box_iou.cpu.backend": {"PAIRS_PER_THREAD": 500}}],
)
BOX_IOU_BACKWARD = Samples(
    cases=[
        _backward_case(*each) for each in (("float32", "xyxy"), ("float64", "xywh"), ("float16", "cxcywh"))
    ],
    launches=_backward_launches,
)
