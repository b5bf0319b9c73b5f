"""The rows for `multibox_detection`."""

import functools
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import samebits
from benchmarks import head_inputs, head_loops
from benchmarks.case import Call, Case, Goals, Growth, placed
from benchmarks.heads import GOALS, differences_in
from samebits.core.generator import Generator


def cases(_workloads: Path | None) -> Iterator[Case | Growth]:
    yield _case("SSD, best 400", 400, GOALS)
    yield _case("SSD, no top-k", 6132, {})
    yield Growth("multibox_detection", "anchors around 100 objects, no top-k", (30_000, 300_000), _growing)


def _case(name: str, top_k: int, goals: Goals) -> Case:
    def prepare(library: str, device: str | None) -> Call:
        arrays = placed(device, *head_inputs.ssd_head(8))
        if library != "samebits":
            return lambda: head_loops.ssd_loop(*arrays, top_k)
        return lambda: samebits.multibox_detection(*arrays, variances=(0.1, 0.1, 0.1, 0.1), nms_topk=top_k)

    differences = differences_in(lambda result: [rows[rows[:, 0] >= 0, 1] for rows in result])
    sizes = [8, 6132, 21]
    return Case(
        "multibox_detection", name, sizes, prepare, goals, equals_torchvision=False, differences=differences
    )


def _growing(size: int, device: str | None) -> Call:
    boxes, scores = head_inputs.ranked_by_object(Generator(3), size)
    arrays = np.stack([1 - scores, scores])[None], np.zeros((1, 4 * size), "f4"), boxes[None] / 600
    return functools.partial(samebits.multibox_detection, *placed(device, *arrays))
