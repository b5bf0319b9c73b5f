"""SHA-256 hashes of results on fixed inputs, shipped so that any machine can check itself."""

import hashlib
import json
import zlib
from collections.abc import Callable
from importlib import resources
from typing import Any, NamedTuple

import numpy as np

from samebits.check.inputs import Generator
from samebits.subnormals import keeps_subnormals


class Case(NamedTuple):
    name: str  # seeds the inputs
    operator: str
    make_arrays: Callable[[Generator], tuple[np.ndarray, ...]]
    options: dict[str, Any]

    @keeps_subnormals
    def arrays(self) -> tuple[np.ndarray, ...]:
        return self.make_arrays(Generator(zlib.crc32(self.name.encode())))


def digest(result: np.ndarray) -> str:
    """Covers the type, the shape and every byte."""
    return hashlib.sha256(f"{result.dtype.name}{list(result.shape)}".encode() + result.tobytes()).hexdigest()


def shipped() -> dict[str, str]:
    stored = json.loads(resources.files("samebits.check").joinpath("fingerprints.json").read_bytes())
    return dict(stored["sha256"])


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
    return [
        Case(f"nms/clusters/{dtype}/{size}", "nms", clusters, {"iou_threshold": 0.5}),
        Case(f"nms/threshold-pairs/{dtype}/{size}", "nms", pairs, {"iou_threshold": 0.7}),
        Case(f"nms/bad-values/{dtype}/{size}", "nms", bad_values, {"iou_threshold": 0.45}),
        Case(f"batched_nms/limited/{dtype}/{size}", "batched_nms", labelled, limited),
    ]


def _box_iou_case(dtype: str, fmt: str) -> Case:
    def arrays(draw: Generator) -> tuple[np.ndarray, ...]:
        boxes = draw.spoiled(draw.detections(180, dtype), one_in=40)
        return boxes[:40].reshape(2, 20, 4), boxes[40:]

    return Case(f"box_iou/{fmt}/{dtype}", "box_iou", arrays, {"fmt": fmt})


CASES = [
    *(case for dtype in ("float32", "float64") for size in (200, 20_000) for case in _nms_cases(dtype, size)),
    *(
        _box_iou_case(dtype, fmt)
        for dtype in ("float16", "float32", "float64")
        for fmt in ("xyxy", "xywh", "cxcywh")
    ),
]
