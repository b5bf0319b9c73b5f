"""Sample inputs of `nms` and `batched_nms`."""

import functools
import itertools
from collections.abc import Iterator

import numpy as np
from numpy.typing import DTypeLike

from samebits.core.arrays import NARROW_FLOATS
from samebits.core.chance import FLOAT_TYPES, IOU_THRESHOLDS, Chance
from samebits.core.generator import Generator
from samebits.core.options import ROTATED_FORMATS, box_columns
from samebits.core.samples import Case, Sample, Samples, Switch, Zeros
from samebits.ops.box_iou.rotated_samples import clustered, hard_boxes, hostile_boxes, in_format, moved

ENGINE_SWITCHES: list[Switch] = [
    {"nms.cpu.engine": {"BUDGET": (0, 0)}},
    {"nms.cpu.engine": {"BUDGET": (3, 10), "BLOCK": 512}},
    {"nms.cuda.suppression": {"WARPS": 2, "SUPPRESSORS_PER_THREAD": 2, "MAX_PROGRAMS": 40}},
    {"nms.cuda.suppression": {"MAX_SPLIT_PROGRAMS": 12}},
]
SWITCHES: list[Switch] = [
    *ENGINE_SWITCHES,
    {"nms.cpu.backend": {"BOXES_PER_THREAD": 20}, "nms.cpu.dealing": {"WORDS_PER_THREAD": 30}},
    {
        "nms.cpu.rounds": {
            "MIN_BOXES": 20,
            "TILE": 30,
            "LARGEST_TILE": 100,
            "BEST": 10,
            "SIFTED": 40,
            "SAMPLE": 8,
            "PILED": 7,
        }
    },
    {"nms.cuda.ranking": {"MAX_BOXES_COUNTED": 0}},
    {"nms.cuda.sorting": {"SHORTEST_RUN": 64, "LONGEST_RUN": 64, "FAN_IN": 4, "MAX_KEYS_MERGED": 5000}},
    {"nms.cuda.backend": {"MAX_LABELLED_BOXES_IN_ONE_SEGMENT": 0}},
    {"nms.cuda.backend": {"MAX_BOXES_WITHOUT_TREE": 8, "MAX_OUTPUT_WITHOUT_TREE": 20}},
    {"nms.cuda.pruning": {"MAX_BOXES_LEFT": 0}},
]
_TYPES_AND_SIZES = list(itertools.product(("float32", "float64"), (200, 20_000)))


def threshold_pairs(
    draw: Generator, count: int, threshold: float, dtype: DTypeLike
) -> tuple[np.ndarray, np.ndarray, float]:
    return draw.threshold_pairs(count, threshold, dtype), draw.distinct_scores(2 * count, dtype), threshold


def tied_scores(draw: Generator, count: int, dtype: DTypeLike) -> tuple[np.ndarray, np.ndarray, float]:
    return draw.detections(count, dtype), ((draw.integers(8, count) + 1) / 8).astype(dtype), 0.5


def overflowing_boxes(draw: Generator, count: int) -> tuple[np.ndarray, np.ndarray, float]:
    return (4 * draw.detections(count, "f8")).astype("f2"), draw.distinct_scores(count, "f2"), 0.5


def rotated_threshold_pairs(draw: Generator, count: int, threshold: float) -> np.ndarray:
    """In float64 "cxcywhr". Boxes 2i and 2i + 1 have that IoU, but for rounding, and meet no others."""
    first = np.hstack(
        [draw.uniform(0, 1, count, 2), draw.uniform(20, 50, count, 2), draw.uniform(-180, 180, count, 1)]
    )
    first[:, 1] += 80 * np.arange(count)
    second = moved(first, first[:, 2] * (1 - threshold) / 4, 0)
    second[:, 2] *= threshold
    return np.stack([first, second], 1).reshape(-1, 5)


def _rotated_case(operator: str, fmt: str, dtype: str, size: int, metric: str = "iou") -> Case:
    def arrays(draw: Generator) -> tuple[np.ndarray, ...]:
        usual = np.vstack(
            [clustered(draw, size // 2), rotated_threshold_pairs(draw, size // 6, 0.6) - [99, 0, 0, 0, 0]]
        )
        boxes = np.vstack([in_format(usual, fmt, dtype), hard_boxes(draw, size // 120, fmt, dtype)])
        detections = draw.spoiled(boxes, one_in=200), draw.scores(size, dtype)
        return detections if operator == "nms" else (*detections, draw.integers(3, size // 2).repeat(2))

    options = {"iou_threshold": 0.6, "metric": metric, "fmt": fmt}
    return Case(f"{operator}/{fmt}/{metric}/{dtype}/{size}", arrays, options, size > 1000)


def _sized_case(fmt: str, dtype: str) -> Case:
    def arrays(draw: Generator) -> tuple[np.ndarray, ...]:
        boxes = draw.threshold_pairs(60, 0.7, dtype)
        boxes[:, 2:] -= boxes[:, :2]
        return draw.spoiled(boxes, one_in=100), draw.scores(120, dtype)

    return Case(f"nms/{fmt}/{dtype}/120", arrays, {"iou_threshold": 0.7, "fmt": fmt})


def _nms_cases(dtype: str, size: int) -> list[Case]:
    def clusters(draw: Generator) -> tuple[np.ndarray, ...]:
        return draw.detections(size, dtype), draw.scores(size, dtype)

    def pairs(draw: Generator) -> tuple[np.ndarray, ...]:
        return draw.threshold_pairs(size // 2, 0.7, dtype), draw.scores(size, dtype)

    def bad_values(draw: Generator) -> tuple[np.ndarray, ...]:
        return tuple(draw.spoiled(array) for array in clusters(draw))

    def nested(draw: Generator) -> tuple[np.ndarray, ...]:
        pairs = draw.threshold_pairs(size // 4, 0.7, dtype)
        pairs[1::2, 0] -= 100  # now the larger box, it covers that fraction of the other
        boxes = np.vstack([draw.detections(size // 2, dtype) + 100, pairs])
        return draw.spoiled(boxes, one_in=100), draw.scores(size, dtype)

    large = size > 1000
    return [
        Case(f"nms/clusters/{dtype}/{size}", clusters, {"iou_threshold": 0.5}, large),
        Case(f"nms/threshold-pairs/{dtype}/{size}", pairs, {"iou_threshold": 0.7}, large),
        Case(f"nms/bad-values/{dtype}/{size}", bad_values, {"iou_threshold": 0.45}, large),
        Case(f"nms/ios/{dtype}/{size}", nested, {"iou_threshold": 0.7, "metric": "ios"}, large),
    ]


def _labelled_case(dtype: str, size: int) -> Case:
    def inputs(draw: Generator) -> tuple[np.ndarray, ...]:
        return draw.detections(size, dtype), draw.scores(size, dtype), draw.integers(3, size)

    limited = {"iou_threshold": 0.3, "score_threshold": -0.25, "max_output": size // 4}
    return Case(f"batched_nms/limited/{dtype}/{size}", inputs, limited, size > 1000)


def _crowd_case(operator: str) -> Case:
    """Large enough for a GPU to search a tree."""

    def arrays(draw: Generator) -> tuple[np.ndarray, ...]:
        detections = draw.spoiled(draw.detections(60_000, per_object=30), 500), draw.scores(60_000)
        return detections if operator == "nms" else (*detections, draw.integers(3, 60_000))

    return Case(f"{operator}/crowd/float32/60000", arrays, {"iou_threshold": 0.5}, large=True)


def _ordinary() -> Iterator[Sample]:
    draw = Generator(1)
    boxes, scores = draw.detections(60), draw.scores(60)
    yield Sample((boxes, scores, 0.5))
    yield Sample((boxes, scores, 0.3), {"score_threshold": 0, "max_output": 5, "metric": "ios"}, "limited")
    yield Sample((clustered(draw, 60).astype("f4"), scores, 0.5), {"fmt": "cxcywhr"}, "rotated")


def _ordinary_labelled() -> Iterator[Sample]:
    draw = Generator(1)
    yield Sample((draw.detections(60), draw.scores(60), draw.integers(3, 60), 0.5))


def _audit(labelled: bool) -> Iterator[Sample]:
    draw = Generator(1)
    suppressions = {
        "clusters": (draw.detections(600), draw.distinct_scores(600), 0.5),
        "tied scores": tied_scores(Generator(0), 1500, "f4"),
        **{f"pairs at IoU {iou}": threshold_pairs(Generator(0), 500, iou, "f4") for iou in (0.5, 0.8)},
        "large float16 boxes": overflowing_boxes(Generator(0), 200),
    }
    for name, (boxes, scores, iou) in suppressions.items():
        labels = draw.integers(3, len(boxes) // 2).repeat(2)  # a pair shares its label
        yield Sample((boxes, scores, labels, iou) if labelled else (boxes, scores, iou), name=name)


def many_boxes() -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """With their scores, for each of the CPU's ways with large inputs: spread out, piled up, and sloped."""
    draw, left = Generator(1), np.arange(13_000, dtype="f4")
    yield draw.detections(66_000), draw.scores(66_000)
    yield draw.detections(9000, per_object=900), draw.scores(9000)
    yield np.stack([left, 0 * left, left + 4, 0 * left + 4], 1), left % 500


def _warmup() -> Iterator[Sample]:
    draw = Generator(1)
    yield Sample((draw.detections(600), draw.scores(600), 0.5), {"max_output": 1})
    yield from (Sample((*arrays, 0.5)) for arrays in many_boxes())
    for fmt in "cxcywhr", "xyxyxyxy":
        yield Sample((in_format(clustered(draw, 9000), fmt, "f4"), draw.scores(9000), 0.5), {"fmt": fmt})


def _launches(labelled: bool, zeros: Zeros, box_type: str, score_type: str) -> Iterator[Sample]:
    """Each size has a path of its own. Labels and metrics take turns with the type of the arithmetic."""
    float64 = box_type not in NARROW_FLOATS
    if labelled:
        calls = [(30_000, "iou"), (60_000, "ios") if float64 else (300, "iou")]
    else:
        calls = [(300, "iou")] if float64 else [(300_000, "ios"), (60_000, "iou")]
    formats = ["xyxy"] * len(calls)
    if labelled == float64:
        calls.append(calls[-1])
        formats.append(
            {"float32": "cxcywhr", "float64": "xyxyxyxy", "float16": "xywhr"}.get(box_type, "cxcywh")
        )
    for (size, metric), fmt in zip(calls, formats, strict=True):
        arrays = [zeros(box_type, size, box_columns(fmt)), zeros(score_type, size)]
        if labelled:
            arrays.append(zeros(score_type if size == 30_000 else "int64", size))
        yield Sample((*arrays, 0.5), {"metric": metric, "max_output": 9, "fmt": fmt})


def _random(labelled: bool, chance: Chance) -> Sample:
    fixed, free, count = chance.fixed, chance.free, chance.size(chance.free([400] * 30 + [20_000, 70_000]), 0)
    dtype, fmt = fixed([*FLOAT_TYPES, "int32"]), fixed([*["xyxy"] * 5, "xywh", "cxcywh", *ROTATED_FORMATS])
    if fmt != "xyxy":
        count = min(count, 20_000)  # some of these all overlap a little, and then every pair counts
    arrays = [
        hostile_boxes(chance, count, fmt, dtype) if fmt in ROTATED_FORMATS else chance.boxes(count, dtype),
        chance.scores(fixed([*FLOAT_TYPES, "int64", "uint8"]), count),
    ]
    if labelled:
        labels = chance.draw.integers(free([1, 3, 80, 10**6]), count) * free([1, -(2**40)])
        arrays.append(chance.tensor(labels, fixed(["int64", "int64", "int32", "float32", "bool"])))
    options = {
        "score_threshold": free([None, None, 0, 0.5]),
        "max_output": free([None, None, chance.size(count, 0)]),
        "metric": fixed(["iou", "ios"]),
        "fmt": fmt,
    }
    return Sample((*arrays, free(IOU_THRESHOLDS)), options)


NMS = Samples(
    cases=[
        *(case for each in _TYPES_AND_SIZES for case in _nms_cases(*each)),
        _crowd_case("nms"),
        _rotated_case("nms", "cxcywhr", "float32", 120),
        _rotated_case("nms", "xywhr", "float64", 120),
        _rotated_case("nms", "xyxyxyxy", "float32", 120, "ios"),
        _rotated_case("nms", "cxcywhr", "float64", 2400),
        _sized_case("xywh", "float32"),
        _sized_case("cxcywh", "float64"),
    ],
    ordinary=_ordinary,
    audit=functools.partial(_audit, False),
    warmup=_warmup,
    launches=functools.partial(_launches, False),
    random=functools.partial(_random, False),
    switches=SWITCHES,
)
BATCHED_NMS = Samples(
    cases=[
        *(_labelled_case(*each) for each in _TYPES_AND_SIZES),
        _crowd_case("batched_nms"),
        _rotated_case("batched_nms", "cxcywhr", "float32", 120, "ios"),
        _rotated_case("batched_nms", "xyxyxyxy", "float64", 2400),
    ],
    ordinary=_ordinary_labelled,
    audit=functools.partial(_audit, True),
    launches=functools.partial(_launches, True),
    random=functools.partial(_random, True),
    switches=SWITCHES,
)
