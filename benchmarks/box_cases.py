"""What is timed, and the speed-ups aimed for."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from samebits.check.inputs import Generator
from samebits.cli.demo import EXAMPLE

IOU_THRESHOLD = 0.5


class Case(NamedTuple):
    operator: str
    name: str
    arrays: tuple[np.ndarray, ...]
    goals: dict[str, tuple[float, float]]  # by device: the speed-up required, and the one aimed for
    every_peer: bool = False  # else torchvision alone


_NMS_GOALS: dict[str, dict[str, tuple[float, float]]] = {
    "detr_coffee_example": {"cpu": (1, 2), "cuda": (1.5, 3)},
    "lbp_ties": {"cpu": (3, 6), "cuda": (2, 4)},
    "pnet_head": {"cpu": (15, 40), "cuda": (3, 8)},
    "detr_tiled": {"cpu": (8, 20), "cuda": (4, 10)},
    "pnet_mosaic": {"cpu": (15, 50), "cuda": (25, 100)},
}
_BATCHED_NMS_GOALS: dict[str, dict[str, tuple[float, float]]] = {
    "detr_tiled": {"cpu": (10, 30), "cuda": (20, 60)}
}


def cases(workloads: Path | None) -> Iterator[Case]:
    yield from _detector_cases(workloads)
    yield from _generated_cases()
    yield from _worst_cases(100_000)


def _detector_cases(workloads: Path | None) -> Iterator[Case]:
    files = sorted(workloads.glob("*.npz")) if workloads else [EXAMPLE.with_suffix(".npz")]
    for file in files:
        with np.load(file) as data:
            boxes, scores = data["boxes"], data["scores"]
            columns = [data[name] for name in ("image", "labels") if name in data]
            one_image = "image" not in data
        if one_image:
            yield Case("nms", file.stem, (boxes, scores), _NMS_GOALS.get(file.stem, {}), every_peer=True)
        if columns:
            groups = np.unique(np.stack(columns, 1), axis=0, return_inverse=True)[1].reshape(-1)
            if groups.any():
                goals = _BATCHED_NMS_GOALS.get(file.stem, {})
                yield Case("batched_nms", file.stem, (boxes, scores, groups), goals)


def _generated_cases() -> Iterator[Case]:
    draw = Generator(1)
    boxes, scores = draw.detections(20_000), draw.uniform(0, 1, 20_000).astype("f4")
    yield Case("nms", "generated clusters", (boxes, scores), {}, every_peer=True)
    yield Case("batched_nms", "generated, 80 labels", (boxes, scores, draw.integers(80, 20_000)), {})

    def in_one_image(count: int) -> np.ndarray:
        corners = draw.uniform(0, 700, count, 2)
        return np.hstack([corners, corners + draw.uniform(16, 300, count, 2)]).astype("f4")

    few, many = in_one_image(200), in_one_image(200_000)
    yield Case("box_iou", "generated", (few, many), {"cuda": (8, 15)})
    yield Case("box_iou", "generated", (many, few[:20]), {})
    yield Case("box_iou", "generated", (few, many[:300]), {})


def _worst_cases(count: int) -> Iterator[Case]:
    draw = Generator(2)
    index = np.arange(count)
    shuffled, falling = draw.uniform(0, 1, count).astype("f4"), np.linspace(1, 0.01, count, dtype="f4")

    def squares(x: np.ndarray, y: np.ndarray, side: np.ndarray | int) -> np.ndarray:
        return np.stack([x, y, x + side, y + side], 1).astype("f4")

    x, y = index % 316 * 12, index // 316 * 12
    huge = index % (count // 8) == 0
    # In the chain, only the next box overlaps by more than the threshold, and each fate hangs on the last.
    layouts = {
        "all disjoint": (squares(x, y, 10), shuffled),
        "all identical": (squares(0 * x, 0 * y, 10), shuffled),
        "one chain": (squares(index, 0 * y, 4), falling),
        "tiny under 8 huge": (
            squares(x * ~huge, y * ~huge, np.where(huge, 4000 + index, 3)),
            shuffled + huge,
        ),
    }
    for name, arrays in layouts.items():
        yield Case("nms", name, arrays, {"cpu": (1, 1), "cuda": (1, 1)})
