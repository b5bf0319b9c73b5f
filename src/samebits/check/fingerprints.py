"""SHA-256 hashes of results on fixed inputs, shipped so that any machine can check itself."""

import hashlib
import json
import zlib
from collections.abc import Callable
from importlib import resources
from typing import Any, NamedTuple

import numpy as np

import samebits
from samebits.check.inputs import Generator
from samebits.ops.box_iou import gradient
from samebits.ops.operands import Array, receive
from samebits.subnormals import keeps_subnormals


class Case(NamedTuple):
    name: str  # seeds the inputs
    operator: str
    make_arrays: Callable[[Generator], tuple[Any, ...]]
    options: dict[str, Any]
    large: bool = False

    @property
    def function(self) -> Callable[..., Any]:
        return _box_iou_backward if self.operator == "box_iou_backward" else getattr(samebits, self.operator)

    @keeps_subnormals
    def arrays(self) -> tuple[Any, ...]:
        return self.make_arrays(Generator(zlib.crc32(self.name.encode())))


def digest(result: np.ndarray) -> str:
    """Covers the type, the shape and every byte."""
    return hashlib.sha256(f"{result.dtype.name}{list(result.shape)}".encode() + result.tobytes()).hexdigest()


def shipped() -> dict[str, str]:
    stored = json.loads(resources.files("samebits.check").joinpath("fingerprints.json").read_bytes())
    return dict(stored["sha256"])


@keeps_subnormals
def _box_iou_backward(grad: Array, boxes1: Array, boxes2: Array, fmt: str) -> Array:
    """What autograd computes for `boxes1`, with no need for PyTorch."""
    return gradient(receive("boxes1", boxes1), receive("boxes2", boxes2), receive("grad", grad), fmt)[0]


def _nms_cases(dtype: str, size: int) -> list[Case]:
    def clusters(draw: Generator) -> tuple[np.ndarray, ...]:
        return draw.detections(size, dtype), draw.scores(size, dtype)

    def pairs(draw: Generator) -> tuple[np.ndarray, ...]:
        return draw.threshold_pairs(size // 2, 0.7, dtype), draw.scores(size, dtype)

    def bad_values(draw: Generator) -> tuple[np.ndarray, ...]:
        return tuple(draw.spoiled(array) for array in clusters(draw))

    def labelled(draw: Generator) -> tuple[np.ndarray, ...]:
        return *clusters(draw), draw.integers(3, size)

    limited = {"iou_threshold": 0.3, "score_threshold": -0.25, "max_output": size // 4}
    cases = [
        Case(f"nms/clusters/{dtype}/{size}", "nms", clusters, {"iou_threshold": 0.5}),
        Case(f"nms/threshold-pairs/{dtype}/{size}", "nms", pairs, {"iou_threshold": 0.7}),
        Case(f"nms/bad-values/{dtype}/{size}", "nms", bad_values, {"iou_threshold": 0.45}),
        Case(f"batched_nms/limited/{dtype}/{size}", "batched_nms", labelled, limited),
    ]
    return [case._replace(large=size > 1000) for case in cases]


def _box_iou_case(dtype: str, fmt: str) -> Case:
    def arrays(draw: Generator) -> tuple[np.ndarray, ...]:
        boxes = draw.spoiled(draw.detections(180, dtype), one_in=40)
        return boxes[:40].reshape(2, 20, 4), boxes[40:]

    return Case(f"box_iou/{fmt}/{dtype}", "box_iou", arrays, {"fmt": fmt})


def _box_iou_backward_case(dtype: str, fmt: str) -> Case:
    def arrays(draw: Generator) -> tuple[np.ndarray, ...]:
        boxes = draw.spoiled(draw.detections(36, dtype, per_object=40), one_in=40)
        return draw.uniform(-1, 1, 24, 16).astype(np.promote_types(dtype, "f4")), boxes[:24], boxes[20:]

    return Case(f"box_iou_backward/{fmt}/{dtype}", "box_iou_backward", arrays, {"fmt": fmt})


def _roi_align_cases(dtype: str, ratio: int, aligned: bool, large: bool) -> list[Case]:
    shape, regions, bins = ((3, 70, 41, 53), 300, (7, 7)) if large else ((2, 9, 8, 13), 5, (3, 4))

    def boxes(draw: Generator) -> np.ndarray:
        return draw.spoiled(draw.regions(regions, shape[0], shape[2] / 0.3, shape[3] / 0.3, dtype), one_in=60)

    def forward(draw: Generator) -> tuple[np.ndarray, ...]:
        return draw.spoiled(draw.uniform(-1, 1, *shape).astype(dtype), one_in=400), boxes(draw)

    def backward(draw: Generator) -> tuple[np.ndarray, ...]:
        return draw.spoiled(draw.uniform(-1, 1, regions, shape[1], *bins).astype(dtype), one_in=400), boxes(
            draw
        )

    name = f"ratio-{ratio}/{'aligned' if aligned else 'unaligned'}/{dtype}/{regions}"
    options = {"spatial_scale": 0.3, "sampling_ratio": ratio, "aligned": aligned}
    return [
        Case(f"roi_align/{name}", "roi_align", forward, {"output_size": bins, **options}, large),
        Case(
            f"roi_align_backward/{name}",
            "roi_align_backward",
            backward,
            {"input_shape": shape, **options},
            large,
        ),
    ]


def _pyramid(draw: Generator) -> tuple[Any, ...]:
    maps = [draw.uniform(-1, 1, 2, 2, 160 >> level, 200 >> level).astype("f4") for level in range(4)]
    return maps, draw.regions(40, 2, 640, 800)


_PYRAMID_OPTIONS = {"output_size": (4, 6), "scales": (1 / 4, 1 / 8, 1 / 16, 1 / 32), "sampling_ratio": 2}

CASES = [
    *(case for dtype in ("float32", "float64") for size in (200, 20_000) for case in _nms_cases(dtype, size)),
    *(
        _box_iou_case(dtype, fmt)
        for dtype in ("float16", "float32", "float64")
        for fmt in ("xyxy", "xywh", "cxcywh")
    ),
    *(
        _box_iou_backward_case(*each)
        for each in (("float32", "xyxy"), ("float64", "xywh"), ("float16", "cxcywh"))
    ),
    *(
        case
        for large in (False, True)
        for each in (("float32", 2, True), ("float32", 0, False), ("float64", 3, False), ("float16", 0, True))
        for case in _roi_align_cases(*each, large)
    ),
    Case("multiscale_roi_align/float32", "multiscale_roi_align", _pyramid, _PYRAMID_OPTIONS),
]
