"""The rows for `soft_nms`. OpenCV takes only whole pixels, so every box is rounded to those."""

import functools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch

import samebits
from benchmarks.case import Call, Case, Goals, Growth, count_differences, placed
from samebits.check.peers import corner_and_size
from samebits.core.generator import Generator

SIGMA, IOU_THRESHOLD, SCORE_THRESHOLD = 0.5, 0.3, 0.001
_SMALL, _LARGE = (dict.fromkeys(("cpu", "cuda"), goals) for goals in ((2, 5), (10, 50)))
_GOALS: dict[str, Goals] = {"lbp_ties": _SMALL, "pnet_head": {}, "detr_tiled": _LARGE}


def cases(workloads: Path | None) -> Iterator[Case | Growth]:
    for size, goals in (2000, _SMALL), (30_000, _LARGE):
        for method in "gaussian", "linear":
            yield _case(f"generated clusters, {method}", *clusters(size), None, goals, method)
    for name, goals in _GOALS.items() if workloads else ():
        yield _case(name, *detected(workloads, name), goals)
    yield from growth(samebits.soft_nms)


def clusters(size: int) -> tuple[np.ndarray, np.ndarray]:
    draw = Generator(1)
    return draw.detections(size), draw.uniform(0, 1, size).astype("f4")


def detected(workloads: Any, name: str) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
    with np.load(workloads / f"{name}.npz") as data:
        return data["boxes"], data["scores"], data["labels"] if data["labels"].any() else None


def growth(operator: Callable[..., Any], *arguments: float) -> Iterator[Growth]:
    def prepare(step: int | None, size: int, device: str | None) -> Call:
        arrays = clusters(size)
        if step is not None:
            squares = np.arange(size)[:, None] * [step, 0, step, 0] + [0, 0, 4, 4]
            arrays = squares.astype("f4"), np.linspace(1, 0.01, size, dtype="f4")
        return functools.partial(operator, *placed(device, *arrays), *arguments)

    for name, step in {"clustered boxes": None, "all identical": 0, "one chain": 1}.items():
        yield Growth(operator.__name__, name, (10_000, 100_000), functools.partial(prepare, step))
    yield Growth(
        operator.__name__, "many clustered boxes", (100_000, 1_000_000), functools.partial(prepare, None)
    )


def _case(
    name: str,
    boxes: np.ndarray,
    scores: np.ndarray,
    labels: np.ndarray | None,
    goals: Goals,
    method: str = "gaussian",
) -> Case:
    def prepare(library: str, device: str | None) -> Call:
        arrays = placed(
            device, boxes.round(), scores, np.zeros(len(boxes), np.int64) if labels is None else labels
        )
        if library == "samebits":
            return lambda: samebits.soft_nms(
                *arrays[:2], method=method, labels=None if labels is None else arrays[2]
            )
        return functools.partial(_opencv if library == "OpenCV" else _pytorch_loop, *arrays, method)

    return Case(
        "soft_nms",
        name,
        [len(boxes)],
        prepare,
        goals,
        equals_torchvision=False,
        other_cpu_peers=lambda: {"PyTorch loop": prepare("PyTorch loop", "cpu")},
        other_gpu_peers=lambda: {"PyTorch loop": prepare("PyTorch loop", "cuda")},
        differences=lambda result, expected: count_differences(result[0], expected[0]),
        peers={"cpu": "OpenCV", "cuda": "OpenCV"},
    )


def _opencv(
    boxes: torch.Tensor, scores: torch.Tensor, labels: torch.Tensor, method: str
) -> tuple[torch.Tensor, ...]:
    """On the host, one label at a time. It gets only the boxes that pass."""
    import cv2

    rectangles, values = corner_and_size(boxes.cpu().numpy()).astype(np.int32), scores.cpu().numpy()
    kinds, code = labels.cpu().numpy(), getattr(cv2.dnn, f"SOFT_NMSMETHOD_SOFTNMS_{method.upper()}")
    picks, passes = [], values > SCORE_THRESHOLD
    for kind in np.unique(kinds[passes]):
        rows = np.flatnonzero(passes & (kinds == kind))
        decayed, places = cv2.dnn.softNMSBoxes(
            rectangles[rows], values[rows], SCORE_THRESHOLD, IOU_THRESHOLD, 0, SIGMA, code
        )
        picks.append((rows[places], decayed))
    return tuple(torch.from_numpy(np.concatenate(each)).to(boxes.device) for each in zip(*picks, strict=True))


def _pytorch_loop(
    boxes: torch.Tensor, scores: torch.Tensor, labels: torch.Tensor, method: str
) -> tuple[torch.Tensor, ...]:
    """It waits for the device only after each 64 picks, to drop the boxes that no longer pass."""
    rows, picks = torch.arange(len(boxes), device=boxes.device), []
    table = torch.cat([boxes.T, (boxes[:, 2:] - boxes[:, :2]).prod(1)[None], labels[None]])
    while len(left := (scores > SCORE_THRESHOLD).nonzero()[:, 0]):
        rows, table, scores, steps = rows[left], table[:, left], scores[left], []
        for _ in range(min(64, len(left))):
            score, best = scores.max(0, keepdim=True)
            box = table[:, best]
            sides = (torch.minimum(table[2:4], box[2:4]) - torch.maximum(table[:2], box[:2])).clamp_(min=0)
            part = sides[0] * sides[1] * (table[5] == box[5])
            iou = part / (table[4] + box[4] - part)
            factors = (iou * iou / -SIGMA).exp_() if method == "gaussian" else 1 - iou * (iou > IOU_THRESHOLD)
            scores.mul_(factors).index_fill_(0, best, 0)
            steps.append((best, score))
        places, decayed = map(torch.cat, zip(*steps, strict=True))
        picks.append((rows[places], decayed))
    rows, scores = map(torch.cat, zip(*picks, strict=True))
    return rows[scores > SCORE_THRESHOLD], scores[scores > SCORE_THRESHOLD]
