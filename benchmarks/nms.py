"""The rows for `nms` and `batched_nms`."""

import functools
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torchvision

import samebits
from benchmarks import rotated
from benchmarks.case import Call, Case, Goals, Growth, placed
from benchmarks.nms_peers import IOU_THRESHOLD, cpu_nms_calls
from samebits.cli.demo import EXAMPLE
from samebits.core.generator import Generator

_LIBRARIES = {"samebits": samebits, "torchvision": torchvision.ops}
_NMS_GOALS: dict[str, Goals] = {
    "detr_coffee_example": {"cpu": (1, 2), "cuda": (1.5, 4)},
    "lbp_ties": {"cpu": (3, 5), "cuda": (2, 6)},
    "pnet_head": {"cpu": (15, 50), "cuda": (3, 12)},
    "detr_tiled": {"cpu": (8, 40), "cuda": (4, 25)},
    "pnet_mosaic": {"cpu": (15, 100), "cuda": (25, 200)},
}
_BATCHED_NMS_GOALS: dict[str, Goals] = {"detr_tiled": {"cpu": (10, 30), "cuda": (20, 80)}}


def cases(workloads: Path | None) -> Iterator[Case | Growth]:
    yield from _detector_cases(workloads)
    draw = Generator(1)
    boxes, scores = draw.detections(20_000), draw.uniform(0, 1, 20_000).astype("f4")
    yield _case("nms", "generated clusters", (boxes, scores), {}, every_peer=True)
    yield _case("batched_nms", "generated, 80 labels", (boxes, scores, draw.integers(80, 20_000)), {})
    yield from _worst_cases(100_000)
    sizes = 100_000, 1_000_000
    yield Growth("nms", "clustered boxes", sizes, functools.partial(_growing_boxes, 6))
    yield Growth("nms", "boxes around 100 objects", sizes, functools.partial(_growing_boxes, None))
    yield Growth("batched_nms", "labels of 100 boxes each", (1000, 10_000), _growing_labels)
    yield from rotated.nms_cases()


def _case(
    operator: str,
    name: str,
    arrays: tuple[np.ndarray, ...],
    goals: Goals,
    every_peer: bool = False,
    threshold: float = IOU_THRESHOLD,
) -> Case:
    def prepare(library: str, device: str | None) -> Call:
        return functools.partial(getattr(_LIBRARIES[library], operator), *placed(device, *arrays), threshold)

    return Case(
        operator,
        name,
        [len(arrays[0])],
        prepare,
        goals,
        equals_torchvision=operator != "batched_nms",  # theirs rounds boxes or reorders ties
        other_cpu_peers=functools.partial(cpu_nms_calls, *arrays) if every_peer else dict,
    )


def _detector_cases(workloads: Path | None) -> Iterator[Case]:
    files = sorted(workloads.glob("*.npz")) if workloads else [EXAMPLE.with_suffix(".npz")]
    for file in files:
        with np.load(file) as data:
            boxes, scores = data["boxes"], data["scores"]
            columns = [data[name] for name in ("image", "labels") if name in data]
            one_image = "image" not in data
        if one_image:
            yield _case("nms", file.stem, (boxes, scores), _NMS_GOALS.get(file.stem, {}), every_peer=True)
        if columns:
            groups = np.unique(np.stack(columns, 1), axis=0, return_inverse=True)[1].reshape(-1)
            if groups.any():
                goals = _BATCHED_NMS_GOALS.get(file.stem, {})
                yield _case("batched_nms", file.stem, (boxes, scores, groups), goals)


def _worst_cases(count: int) -> Iterator[Case]:
    draw = Generator(2)
    index = np.arange(count)
    shuffled, falling = draw.uniform(0, 1, count).astype("f4"), np.linspace(1, 0.01, count, dtype="f4")

    def squares(x: np.ndarray, y: np.ndarray, side: np.ndarray | int) -> np.ndarray:
        return np.stack([x, y, x + side, y + side], 1).astype("f4")

    x, y = index % 316 * 12, index // 316 * 12
    huge, far = index % (count // 8) == 0, index % 2 * 2**22
    # In the chain, only the next box overlaps by more than the threshold, and each fate hangs on the last.
    layouts = {
        "all disjoint": (squares(x, y, 10), shuffled),
        "all identical": (squares(0 * x, 0 * y, 10), shuffled),
        "one chain": (squares(index, 0 * y, 4), falling),
        "tiny under 8 huge": (
            squares(x * ~huge, y * ~huge, np.where(huge, 4000 + index, 3)),
            shuffled + huge,
        ),
        "disjoint, in two far groups": (squares(x + far, y + far, 10), shuffled),
    }
    goals: Goals = {"cpu": (1, 1), "cuda": (1, 1)}
    for name, arrays in layouts.items():
        yield _case("nms", name, arrays, goals | {"cuda": (1, 15)} if name == "one chain" else goals)
    crossed = squares(x, y, 10)
    crossed[:2] = [0, 1895, 6400, 1895.01], [1895, 0, 1895.01, 6400]  # their area is of the others' size
    yield _case(
        "nms", "disjoint, with two hairlines, at threshold 0", (crossed, shuffled), goals, threshold=0
    )


def _growing_boxes(per_object: int | None, size: int, device: str | None) -> Call:
    draw = Generator(6)
    arrays = (
        draw.detections(size, per_object=per_object or size // 100),
        draw.uniform(0, 1, size).astype("f4"),
    )
    return functools.partial(samebits.nms, *placed(device, *arrays), 0.5)


def _growing_labels(labels: int, device: str | None) -> Call:
    """All labels share one field."""
    draw, size = Generator(6), 100 * labels
    boxes = np.concatenate([draw.detections(100) for _ in range(labels)])
    arrays, order = (
        (boxes, draw.uniform(0, 1, size).astype("f4"), np.arange(size) // 100),
        draw.bits(size).argsort(),
    )
    return functools.partial(samebits.batched_nms, *placed(device, *(each[order] for each in arrays)), 0.5)
