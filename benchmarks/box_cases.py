"""The NMS and IoU rows."""

import functools
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
import torchvision

import samebits
from benchmarks.case import Call, Case, Goals, placed
from benchmarks.peers import IOU_THRESHOLD, cpu_nms_calls
from samebits.check.inputs import Generator
from samebits.cli.demo import EXAMPLE

_LIBRARIES = {"samebits": samebits, "torchvision": torchvision.ops}
_NMS_GOALS: dict[str, Goals] = {
    "detr_coffee_example": {"cpu": (1, 2), "cuda": (1.5, 3)},
    "lbp_ties": {"cpu": (3, 6), "cuda": (2, 4)},
    "pnet_head": {"cpu": (15, 40), "cuda": (3, 8)},
    "detr_tiled": {"cpu": (8, 20), "cuda": (4, 10)},
    "pnet_mosaic": {"cpu": (15, 50), "cuda": (25, 100)},
}
_BATCHED_NMS_GOALS: dict[str, Goals] = {"detr_tiled": {"cpu": (10, 30), "cuda": (20, 60)}}


def box_cases(workloads: Path | None) -> Iterator[Case]:
    yield from _detector_cases(workloads)
    yield from _generated_cases()
    yield from _worst_cases(100_000)


def _case(
    operator: str, name: str, arrays: tuple[np.ndarray, ...], goals: Goals, every_peer: bool = False
) -> Case:
    pairwise = operator == "box_iou"

    def prepare(library: str, device: str | None) -> Call:
        options = () if pairwise else (IOU_THRESHOLD,)
        return functools.partial(getattr(_LIBRARIES[library], operator), *placed(device, *arrays), *options)

    return Case(
        operator,
        name,
        [len(array) for array in arrays[: 1 + pairwise]],
        prepare,
        goals,
        equals_torchvision=operator != "batched_nms",  # theirs rounds boxes or reorders ties
        other_cpu_peers=functools.partial(cpu_nms_calls, *arrays) if every_peer else dict,
    )


def _gradient_case(first: np.ndarray, second: np.ndarray) -> Case:
    def prepare(library: str, device: str | None) -> Call:
        grad, *boxes = placed(device or "cpu", np.ones((len(first), len(second)), "f4"), first, second)
        boxes = [each.requires_grad_() for each in boxes]
        return lambda: torch.autograd.grad(_LIBRARIES[library].box_iou(*boxes), boxes, grad)[0]

    return Case("box_iou", "and backward", [len(first), len(second)], prepare, {}, equals_torchvision=False)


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


def _generated_cases() -> Iterator[Case]:
    draw = Generator(1)
    boxes, scores = draw.detections(20_000), draw.uniform(0, 1, 20_000).astype("f4")
    yield _case("nms", "generated clusters", (boxes, scores), {}, every_peer=True)
    yield _case("batched_nms", "generated, 80 labels", (boxes, scores, draw.integers(80, 20_000)), {})

    def in_one_image(count: int) -> np.ndarray:
        corners = draw.uniform(0, 700, count, 2)
        return np.hstack([corners, corners + draw.uniform(16, 300, count, 2)]).astype("f4")

    few, many = in_one_image(200), in_one_image(200_000)
    yield _case("box_iou", "generated", (few, many), {"cuda": (8, 15)})
    yield _case("box_iou", "generated", (many, few[:20]), {})
    yield _case("box_iou", "generated", (few, many[:300]), {})
    yield _gradient_case(few, many[:300])
    yield _gradient_case(few, many[:20_000])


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
        yield _case("nms", name, arrays, {"cpu": (1, 1), "cuda": (1, 1)})
