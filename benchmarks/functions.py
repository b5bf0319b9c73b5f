"""The activations, and one function that runs in float64."""

import functools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F

from benchmarks.layer_inputs import accuracy, timed
from samebits.ops.functions import elementwise


def cases(_workloads: Path | None) -> Iterator[Any]:
    for name, peer in {"silu": F.silu, "gelu": F.gelu, "sigmoid": torch.sigmoid, "sin": torch.sin}.items():
        calls = functools.partial(elementwise, function=name), peer
        yield timed(name, "", calls, (8, 64, 160, 160))._replace(goals={})
        if name in ("silu", "gelu"):
            yield from accuracy(name, "a million values", calls, (1_000_000,))
