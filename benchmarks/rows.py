"""Softmax and the norms, on the shapes of DETR, Deformable DETR, FCOS, YOLO and ResNet."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F

from benchmarks.layer_inputs import SCALINGS, accuracy, timed, with_options
from samebits import nn

SOFTMAX, LAYER_NORM = (nn.softmax, F.softmax), (nn.layer_norm, F.layer_norm)
GROUP_NORM, BATCH_NORM = with_options((nn.group_norm, F.group_norm), 32), (nn.batch_norm, F.batch_norm)
_OFF_CENTRE = SCALINGS | {"mean of 1,000": lambda *shape: torch.randn(shape) + 1000}


def cases(_workloads: Path | None) -> Iterator[Any]:
    for shape, dim in (
        ((8, 850, 850), -1),
        ((64, 850, 850), -1),
        ((1000, 91), -1),
        ((18_000, 8, 16), -1),
        ((8, 16, 4, 8400), 1),
    ):
        yield timed("softmax", f"dim {dim}", with_options(SOFTMAX, dim), shape)
    for shape in (850, 256), (8, 18_000, 256), (8, 3400, 768):
        yield timed("layer_norm", "", with_options(LAYER_NORM, shape[-1:]), shape, shape[-1:], shape[-1:])
    for batch, channels_last in (1, False), (8, False), (8, True):
        shapes = (batch, 256, 100, 136), *[(256,)] * 4
        yield timed("group_norm", "32 groups", GROUP_NORM, *shapes[:3], channels_last=channels_last)
        yield timed("batch_norm", "", BATCH_NORM, *shapes, channels_last=channels_last)

    for length in (91, 30_000):
        yield from accuracy(
            "softmax", f"rows of {length:,}", with_options(SOFTMAX, -1), (3_000_000 // length, length)
        )
    shapes = (2000, 256), (256,), (256,)
    yield from accuracy(
        "layer_norm", "rows of 256", with_options(LAYER_NORM, (256,)), *shapes, scalings=_OFF_CENTRE
    )
    shapes = (2, 256, 50, 68), *[(256,)] * 4
    yield from accuracy("group_norm", "8 x 50 x 68 in a group", GROUP_NORM, *shapes[:3], scalings=_OFF_CENTRE)
    yield from accuracy("batch_norm", "256 channels", BATCH_NORM, *shapes, others=torch.rand)
