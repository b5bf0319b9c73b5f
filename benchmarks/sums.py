"""Sums along axes, as in deformable attention and position embeddings."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from benchmarks.layer_inputs import accuracy, timed, with_options
from samebits.ops import sums

SUM, CUMSUM = (sums.sum_over, torch.sum), (sums.cumsum, torch.cumsum)


def cases(_workloads: Path | None) -> Iterator[Any]:
    for operator, calls, shape, dim in (
        ("sum_over", SUM, (8, 32, 3000, 16), -1),
        ("cumsum", CUMSUM, (8, 100, 136), 1),
    ):
        yield timed(operator, f"dim {dim}", with_options(calls, dim), shape)._replace(goals={})
        yield from accuracy(operator, "rows of 3,000", with_options(calls, 1), (500, 3000))
