"""Sample inputs of `merge_boxes`."""

from collections.abc import Iterator

import numpy as np

from samebits.core.chance import IOU_THRESHOLDS, Chance
from samebits.core.generator import Generator
from samebits.core.samples import Case, Sample, Samples, Zeros
from samebits.ops.nms.samples import (
    SWITCHES,
    overflowing_boxes,
    threshold_pairs,
    tied_scores,
)
from samebits.ops.soft_nms.samples import Labelled, random_detections


def _cases(dtype: str, size: int) -> list[Case]:
    def clusters(draw: Generator) -> tuple[np.ndarray, ...]:
        return draw.detections(size, dtype), draw.scores(size, dtype)

    def pairs(draw: Generator) -> tuple[np.ndarray, ...]:
        return threshold_pairs(draw, size // 2, 0.7, dtype)[:2]

    def bad_values(draw: Generator) -> tuple[np.ndarray, ...]:
        return *(draw.spoiled(array, 20) for array in clusters(draw)), draw.integers(2, size)

    large, weighted = size > 1000, {"iou_threshold": 0.4, "method": "weighted"}
    return [
        Case(f"merge_boxes/hull/{dtype}/{size}", pairs, {"iou_threshold": 0.7}, large),
        Case(f"merge_boxes/weighted/{dtype}/{size}", clusters, weighted, large),
        Labelled(f"merge_boxes/bad-values/{dtype}/{size}", bad_values, {**weighted, "metric": "ios"}, large),
    ]


def _ordinary() -> Iterator[Sample]:
    draw = Generator(1)
    inputs = draw.detections(40), draw.scores(40), 0.5
    yield Sample(inputs)
    yield Sample(inputs, {"labels": draw.integers(2, 40), "metric": "ios", "method": "weighted"}, "weighted")


def _audit() -> Iterator[Sample]:
    draw = Generator(1)
    clusters = draw.detections(600), draw.distinct_scores(600), 0.5
    yield Sample(clusters, name="clusters")
    yield Sample(clusters, {"metric": "ios", "method": "weighted"}, "weighted clusters")
    yield Sample(tied_scores(draw, 600, "f4"), name="tied scores")
    yield Sample(threshold_pairs(draw, 300, 0.5, "f4"), name="pairs at IoU 0.5")
    yield Sample(overflowing_boxes(draw, 200), name="large float16 boxes")


def _warmup() -> Iterator[Sample]:
    draw = Generator(1)
    yield Sample(
        (draw.detections(60), draw.scores(60), 0.5), {"labels": draw.integers(2, 60), "metric": "ios"}
    )


def _launches(zeros: Zeros, box_type: str, score_type: str) -> Iterator[Sample]:
    inputs = zeros(box_type, 300, 4), zeros(score_type, 300), 0.5
    yield Sample(inputs)
    yield Sample(inputs, {"labels": zeros("int64", 300), "metric": "ios", "method": "weighted"})
    yield Sample((zeros(box_type, 60_000, 4), zeros(score_type, 60_000), 0.5))


def _random(chance: Chance) -> Sample:
    boxes, scores, labels = random_detections(
        chance, chance.size(chance.free([400] * 30 + [20_000, 70_000]), 0)
    )
    options = {"metric": chance.fixed(["iou", "ios"]), "method": chance.fixed(["hull", "weighted"])}
    return Sample((boxes, scores, chance.free(IOU_THRESHOLDS)), {**options, "labels": labels})


MERGE_BOXES = Samples(
    cases=[case for dtype in ("float32", "float64") for size in (40, 12_000) for case in _cases(dtype, size)],
    ordinary=_ordinary,
    audit=_audit,
    warmup=_warmup,
    launches=_launches,
    random=_random,
    switches=SWITCHES,
)
