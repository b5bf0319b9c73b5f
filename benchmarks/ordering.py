"""`topk` as an RPN, DETR and RT-DETR call it, and `sort`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from benchmarks.layer_inputs import timed, with_options
from samebits.ops import ordering


def cases(_workloads: Path | None) -> Iterator[Any]:
    for shape, k in (
        ((1, 163_200), 1000),
        ((8, 163_200), 1000),
        ((1, 9100), 100),
        ((8, 8400), 300),
        ((8400, 80), 1),
    ):
        yield timed("topk", f"k = {k:,}", with_options((ordering.topk, torch.topk), k), shape)
    for shape in (8, 5000), (1_000_000,):
        yield timed("sort", "", (ordering.sort, lambda x: x.sort(stable=True)), shape)._replace(goals={})
