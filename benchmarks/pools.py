"""Average pools, as in ResNet-D, squeeze-and-excitation and pyramid pooling."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch.nn.functional as F

from benchmarks.layer_inputs import accuracy, timed, with_options
from samebits.ops import pools

FIXED, ADAPTIVE = (pools.avg_pool2d, F.avg_pool2d), (pools.adaptive_avg_pool2d, F.adaptive_avg_pool2d)


def cases(_workloads: Path | None) -> Iterator[Any]:
    for batch, channels_last in (1, False), (8, False), (8, True):
        yield timed(
            "avg_pool2d", "2 x 2", with_options(FIXED, 2), (batch, 256, 160, 160), channels_last=channels_last
        )
    for side in (1, 6):
        yield timed(
            "adaptive_avg_pool2d", f"to {side} x {side}", with_options(ADAPTIVE, side), (8, 672, 40, 40)
        )
    yield from accuracy("avg_pool2d", "3 x 3", with_options(FIXED, 3, 2, 1), (1, 64, 80, 80))
    yield from accuracy(
        "adaptive_avg_pool2d", "80 x 80 to 3 x 3", with_options(ADAPTIVE, 3), (4, 256, 80, 80)
    )
