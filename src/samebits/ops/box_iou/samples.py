"""Sample inputs of `box_iou` and its gradient."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from samebits.core.arrays import FLOATS
from samebits.core.chance import FLOAT_TYPES, Chance
from samebits.core.generator import Generator
from samebits.core.options import BOX_FORMATS, ROTATED_FORMATS, box_columns
from samebits.core.samples import Case, Sample, Samples, Zeros
from samebits.ops.box_iou.rotated_samples import clustered, hard_boxes, hostile_boxes, in_format


def _case(dtype: str, fmt: str) -> Case:
    def arrays(draw: Generator) -> tuple[np.ndarray, ...]:
        boxes = draw.spoiled(draw.detections(180, dtype), one_in=40)
        return boxes[:40].reshape(2, 20, 4), boxes[40:]

    return Case(f"box_iou/{fmt}/{dtype}", arrays, {"fmt": fmt})


def _rotated_case(dtype: str, fmt: str, metric: str) -> Case:
    """Its result is float64, which shows every bit of the arithmetic."""

    def arrays(draw: Generator) -> tuple[np.ndarray, ...]:
        crowded = draw.spoiled(in_format(clustered(draw, 24, 24), fmt, dtype), one_in=60)
        hard = hard_boxes(draw, 2, fmt, dtype)
        return np.vstack([hard[0::2], crowded[:8]]), np.vstack([hard[1::2], crowded[4:]])

    options = {"fmt": fmt, "metric": metric, "dtype": "float64"}
    return Case(f"box_iou/{fmt}/{metric}/{dtype}", arrays, options)


def _option_case(name: str, dtype: str, /, **options: Any) -> Case:
    def arrays(draw: Generator) -> tuple[np.ndarray, ...]:
        boxes = draw.detections(90, "f8", per_object=30)
        boxes = boxes.astype(dtype) if dtype == "int32" else draw.spoiled(boxes.astype(dtype), one_in=40)
        return boxes[:20], boxes[10:]

    return Case(f"box_iou/{name}/{dtype}", arrays, options)


def _backward_case(dtype: str, fmt: str) -> Case:
    def arrays(draw: Generator) -> tuple[np.ndarray, ...]:
        boxes = draw.spoiled(draw.detections(36, dtype, per_object=40), one_in=40)
        return draw.uniform(-1, 1, 24, 16).astype(np.promote_types(dtype, "f4")), boxes[:24], boxes[20:]

    return Case(f"box_iou_backward/{fmt}/{dtype}", arrays, {"fmt": fmt})


def _ordinary() -> Iterator[Sample]:
    boxes = Generator(1).detections(60)
    yield Sample((boxes[:10], boxes))
    yield Sample((boxes.reshape(3, 20, 4), boxes[:7].astype("f8"), "xywh"), name="broadcast")
    whole = boxes.astype("i4")  # the options below have no gradient
    yield Sample(
        (whole[:10], whole), {"metric": "ios", "crowd": np.arange(60) % 3, "dtype": "float64"}, "crowd"
    )
    rotated = clustered(Generator(1), 20).astype("i4")
    yield Sample((rotated[:6], rotated, "cxcywhr"), name="rotated")


def _audit() -> Iterator[Sample]:
    clusters, large = Generator(1).detections(600), (4 * Generator(0).detections(60, "f8")).astype("f2")
    yield Sample((clusters[:100], clusters), name="clusters")
    yield Sample((large, large), name="large float16 boxes")


def _warmup() -> Iterator[Sample]:
    for fmt in "cxcywhr", "xyxyxyxy":
        boxes = in_format(clustered(Generator(1), 20), fmt)
        yield Sample((boxes, boxes, fmt))


def _launches(zeros: Zeros, dtype: str, _: str) -> Iterator[Sample]:
    for fmt, width in (("xyxy", 600), ("xywh", 200), ("cxcywh", 20), ("xyxy", 2)):
        yield Sample((zeros(dtype, 9, 4), zeros(dtype, width, 4), fmt))
    yield Sample((zeros(dtype, 9, 4), zeros(dtype, 9, 4)), {"metric": "ios", "crowd": zeros("int64", 9)})
    fmt = {"float32": "cxcywhr", "float64": "xyxyxyxy"}.get(dtype, "xywhr")
    boxes = zeros(dtype, 9, box_columns(fmt))
    yield Sample((boxes, boxes, fmt), {"crowd": zeros("int64", 9)} if fmt == "xywhr" else {})


def _backward_launches(zeros: Zeros, dtype: str, _: str) -> Iterator[Sample]:
    if dtype in FLOATS:
        fmt = {"float32": "xyxy", "float64": "xywh"}.get(dtype, "cxcywh")
        yield Sample((zeros("float32", 9, 9), zeros(dtype, 9, 4), zeros(dtype, 9, 4), fmt))
    if dtype == "float16":
        yield Sample((zeros("float32", 9, 9), zeros(dtype, 9, 4), zeros("float64", 9, 4), "cxcywh"))


def _random(chance: Chance) -> Sample:
    dtype, sets = chance.fixed(FLOAT_TYPES), chance.free([(), (1,), (3,)])
    height, width = chance.size(60), chance.size(1200)
    fmt, count = chance.fixed([*BOX_FORMATS, *ROTATED_FORMATS]), math.prod(sets) * height
    if fmt in ROTATED_FORMATS:  # neighbours in one list overlap in the hard ways
        boxes = hostile_boxes(chance, count + width, fmt, dtype)
        first, second = boxes[:count], boxes[chance.free([0, 1, count]) :][:width]
    else:
        first, second = chance.boxes(count, dtype), chance.boxes(width, dtype)
    options = {"metric": chance.fixed(["iou", "iou", "ios"]), "dtype": chance.fixed([None, None, "float64"])}
    if chance.fixed([False, False, True]):
        options["crowd"] = chance.tensor(chance.draw.integers(2, width), chance.fixed(["bool", "int64"]))
    return Sample((first.reshape(*sets, height, -1), second, fmt), options)


BOX_IOU = Samples(
    cases=[
        *(_case(dtype, fmt) for dtype in ("float16", "float32", "float64") for fmt in BOX_FORMATS),
        *(_rotated_case("float32", fmt, "iou") for fmt in ROTATED_FORMATS),
        *(_rotated_case("float64", fmt, "ios") for fmt in ROTATED_FORMATS),
        _option_case("ios", "float32", metric="ios"),
        _option_case("crowd", "int32", fmt="xywh", crowd=np.arange(80) % 3 == 0, dtype="float64"),
    ],
    ordinary=_ordinary,
    audit=_audit,
    warmup=_warmup,
    launches=_launches,
    random=_random,
    switches=[
        {"box_iou.cpu.backend": {"PAIRS_PER_THREAD": 500}},
        {"box_iou.cpu.rotated": {"PAIRS_PER_THREAD": 500, "BAND": 300}},
        {"box_iou.cuda.rotated": {"MIN_PROGRAMS": 1}, "box_iou.cuda.backend": {"MIN_PROGRAMS": 1}},
    ],
)
BOX_IOU_BACKWARD = Samples(
    cases=[
        _backward_case(*each) for each in (("float32", "xyxy"), ("float64", "xywh"), ("float16", "cxcywh"))
    ],
    launches=_backward_launches,
)
