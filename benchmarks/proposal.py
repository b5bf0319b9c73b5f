"""The rows for `proposal`."""

import functools
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import samebits
from benchmarks import head_inputs, head_loops
from benchmarks.case import Call, Case, Growth, placed
from benchmarks.heads import GOALS, differences_in
from samebits.core.generator import Generator


def cases(_workloads: Path | None) -> Iterator[Case | Growth]:
    yield _case()
    yield Growth("proposal", "cells of a map, no top-k", (3000, 30_000), _growing)


def _case() -> Case:
    def prepare(library: str, device: str | None) -> Call:
        *arrays, edges = placed(
            device, *head_inputs.rpn_head(8), head_inputs.rpn_anchors() + np.float32([0, 0, 1, 1])
        )
        if library != "samebits":
            return lambda: head_loops.rpn_loop(*arrays, edges)
        return lambda: samebits.proposal(*arrays, scales=(8, 16, 32), output_score=True)

    differences = differences_in(lambda result: list(result[1].reshape(8, -1)))
    name, sizes = "RPN, 6,000 to 300", [8, 17_100]
    return Case("proposal", name, sizes, prepare, GOALS, equals_torchvision=False, differences=differences)


def _growing(cells: int, device: str | None) -> Call:
    arrays = placed(device, *Generator(3).proposal_head(1, 12, cells // 100, 100))
    return functools.partial(samebits.proposal, *arrays, rpn_pre_nms_top_n=12 * cells)
