"""Sample inputs of `soft_nms`."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from samebits.core.chance import FLOAT_TYPES, IOU_THRESHOLDS, Chance
from samebits.core.generator import Generator
from samebits.core.samples import Case, Sample, Samples, Switch, Zeros
from samebits.ops.nms.samples import overflowing_boxes, threshold_pairs, tied_scores

_SWITCHES: list[Switch] = [
    {"soft_nms.cpu.backend": {"PATIENCE": 0, "BOXES_PER_THREAD": 20}},
    {"soft_nms.cuda.graph": {"MAX_NEIGHBOURS": 40}},
    {"soft_nms.cuda.graph": {"SPARE_ENTRIES": 1000, "ENTRIES_PER_MEMBER": 8}},
    {"soft_nms.cuda.graph": {"MAX_MEMBERS_WITHOUT_TREE": 64}},
    {"soft_nms.cuda.settling": {"PATIENCE": 2}},
    {"soft_nms.cuda.settling": {"NEIGHBOURS_AT_ONCE": 32, "PROGRAMS_PER_PROCESSOR": 1}},
    {"soft_nms.cuda.settling": {"MEMBERS_PER_PROGRAM": 2}},
]


class Labelled(Case):
    """A case whose last input is the option `labels`."""

    def sample(self) -> Sample:
        (*inputs, labels), options, name = super().sample()
        return Sample(tuple(inputs), {**options, "labels": labels}, name)


def random_detections(chance: Chance, count: int) -> tuple[Any, Any, Any]:
    """Boxes, scores, and labels or None."""
    boxes = chance.boxes(count, chance.fixed([*FLOAT_TYPES, "int32"]))
    scores = chance.scores(chance.fixed([*FLOAT_TYPES, "int64", "uint8"]), count)
    label_type = chance.fixed([None, None, None, "int64", "float32", "bool"])
    labels = chance.draw.integers(chance.free([1, 3, 80, 10**6]), count) * chance.free([1, -(2**40)])
    return boxes, scores, chance.tensor(labels, label_type) if label_type else None


def _cases(dtype: str, size: int) -> list[Case]:
    def clusters(draw: Generator) -> tuple[np.ndarray, ...]:
        return draw.detections(size, dtype), abs(draw.scores(size, dtype))

    def pairs(draw: Generator) -> tuple[np.ndarray, ...]:
        return threshold_pairs(draw, size // 2, 0.7, dtype)[:2]

    def bad_values(draw: Generator) -> tuple[np.ndarray, ...]:
        boxes, scores = draw.detections(size, dtype), draw.scores(size, dtype)
        return draw.spoiled(boxes, 30), draw.spoiled(scores, 4), draw.integers(2, size)

    large, linear = size > 1000, {"method": "linear", "iou_threshold": 0.7}
    return [
        Case(f"soft_nms/gaussian/{dtype}/{size}", clusters, {"sigma": 0.3}, large),
        Case(f"soft_nms/linear/{dtype}/{size}", pairs, linear, large),
        Labelled(f"soft_nms/bad-values/{dtype}/{size}", bad_values, {"score_threshold": None}, large),
    ]


def _crowd(draw: Generator) -> tuple[np.ndarray, ...]:
    """With more neighbours than a GPU lists at once."""
    return draw.detections(9000, per_object=3000), draw.uniform(0, 1, 9000).astype("f4")


def _ordinary() -> Iterator[Sample]:
    draw = Generator(1)
    detections = draw.detections(30), draw.scores(30)
    yield Sample(detections)
    options = {"method": "linear", "score_threshold": None, "labels": draw.integers(2, 30), "max_output": 20}
    yield Sample(detections, options, "linear")


def _audit() -> Iterator[Sample]:
    draw = Generator(1)
    yield Sample((draw.detections(600), draw.distinct_scores(600)), name="clusters")
    yield Sample(tied_scores(draw, 600, "f4")[:2], name="tied scores")
    linear = {"method": "linear", "iou_threshold": 0.5}
    yield Sample(threshold_pairs(draw, 300, 0.5, "f4")[:2], linear, "pairs at IoU 0.5")
    yield Sample(overflowing_boxes(draw, 200)[:2], name="large float16 boxes")


def _warmup() -> Iterator[Sample]:
    draw = Generator(1)
    yield Sample((draw.detections(1200), draw.scores(1200)), {"max_output": 1})


def _launches(zeros: Zeros, box_type: str, score_type: str) -> Iterator[Sample]:
    """The second has too many for one stage, and searches a tree. The last has scores that rise."""
    yield Sample((zeros(box_type, 300, 4), zeros(score_type, 300)))
    detections = zeros(box_type, 140_000, 4), zeros(score_type, 140_000)
    yield Sample(detections, {"method": "linear", "labels": zeros("int64", 140_000)})
    if "float" in score_type:
        yield Sample((zeros(box_type, 300, 4), zeros(score_type, 300).fill_(-1)), {"score_threshold": None})


def _random(chance: Chance) -> Sample:
    free, count = chance.free, chance.size(chance.free([400] * 30 + [5000, 20_000]), 0)
    boxes, scores, labels = random_detections(chance, count)
    if count > 5000 and scores.is_floating_point():
        scores = scores.abs()  # negative ones would take seconds
    options = {
        "method": chance.fixed(["gaussian", "linear"]),
        "sigma": free([0.5, 0.5, 0.5, 0.1, 3.7, 1e-300]),
        "iou_threshold": free(IOU_THRESHOLDS),
        "score_threshold": free([0.001, 0.001, None, 0, 0.5, -0.5]),
        "labels": labels,
        "max_output": free([None, None, chance.size(count, 0)]),
    }
    return Sample((boxes, scores), options)


SOFT_NMS = Samples(
    cases=[
        *(case for dtype in ("float32", "float64") for size in (16, 4000) for case in _cases(dtype, size)),
        Case("soft_nms/crowd/float32/9000", _crowd, {"max_output": 5000}, large=True),
    ],
    ordinary=_ordinary,
    audit=_audit,
    warmup=_warmup,
    launches=_launches,
    random=_random,
    switches=_SWITCHES,
)
