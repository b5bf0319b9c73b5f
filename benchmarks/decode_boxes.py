"""The rows for `decode_boxes`."""

import functools
from collections.abc import Iterator
from pathlib import Path

from torchvision.models.detection._utils import BoxCoder

import samebits
from benchmarks.case import Call, Case, placed
from samebits.core.generator import Generator


def cases(_workloads: Path | None) -> Iterator[Case]:
    yield _case(17_100)
    yield _case(1_000_000)


def _case(count: int) -> Case:
    def prepare(library: str, device: str | None) -> Call:
        draw, weights = Generator(5), (10.0, 10.0, 5.0, 5.0)
        deltas, anchors = placed(device, draw.uniform(-3, 3, count, 4).astype("f4"), draw.detections(count))
        if library != "samebits":
            return functools.partial(BoxCoder(weights).decode_single, deltas, anchors)
        return lambda: samebits.decode_boxes(deltas, anchors, weights=weights)

    return Case("decode_boxes", "generated", [count], prepare, {}, equals_torchvision=False)
