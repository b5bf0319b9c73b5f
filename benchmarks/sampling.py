"""Resizing in a pyramid and of a photo, and the sampling of deformable attention, each with its gradient."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F

from benchmarks import sampling_gradients
from benchmarks.layer_inputs import accuracy, timed, with_options
from samebits import nn

INTERPOLATE = nn.interpolate, F.interpolate
GRID_SAMPLE = with_options((nn.grid_sample, F.grid_sample), align_corners=False)


def cases(_workloads: Path | None) -> Iterator[Any]:
    for shape, size, mode, antialias, channels_last in [
        ((1, 256, 100, 136), (200, 272), "nearest", False, False),
        ((8, 256, 50, 68), (100, 136), "nearest", False, True),
        ((1, 3, 480, 640), (800, 1066), "bilinear", False, False),
        ((8, 256, 50, 68), (100, 136), "bilinear", False, True),
        ((1, 768, 32, 54), (50, 66), "bicubic", False, False),
        ((1, 3, 3000, 4000), (800, 1066), "bilinear", True, False),
    ]:
        calls = with_options(INTERPOLATE, size, mode=mode, antialias=antialias)
        detail = f"to {size[0]} x {size[1]:,}, {mode}" + ", antialiased" * antialias
        yield timed("interpolate", detail, calls, shape, channels_last=channels_last)
    for heads, queries in (8, 300), (8, 18_000), (64, 300):
        yield timed(
            "grid_sample",
            f"{queries:,} x 4 places",
            GRID_SAMPLE,
            (heads, 32, 100, 136),
            (heads, queries, 4, 2),
        )
    yield from sampling_gradients.rows()

    for mode, size, antialias in ("bilinear", 333, False), ("bicubic", 333, False), ("bicubic", 77, True):
        calls = with_options(INTERPOLATE, size, mode=mode, antialias=antialias)
        yield from accuracy("interpolate", mode + ", antialiased" * antialias, calls, (1, 8, 200, 272))
    shapes = (2, 8, 100, 136), (2, 3000, 4, 2)
    yield from accuracy(
        "grid_sample", "bilinear", GRID_SAMPLE, *shapes, others=lambda shape: 2 * torch.rand(shape) - 1
    )
