"""`samebits nms`: NMS from one file of detections to another."""

from pathlib import Path
from typing import NamedTuple

import samebits
from samebits.cli.coco import CocoResults
from samebits.cli.files import FileError, replacing
from samebits.cli.npz import NpzDetections

_FORMATS: dict[str, type[CocoResults | NpzDetections]] = {".json": CocoResults, ".npz": NpzDetections}


class Settings(NamedTuple):
    iou_threshold: float
    score_threshold: float | None
    class_agnostic: bool


def suppress_file(source: Path, output: Path, settings: Settings) -> tuple[int, int]:
    """Returns how many boxes were kept, and how many there were."""
    suffix = source.suffix.lower()
    if suffix not in _FORMATS:
        raise FileError(f"{source}: the name must end in .npz or .json")
    if output.suffix.lower() != suffix:
        raise FileError(f"{output}: the name must end in {suffix}, since the output has the input's format")
    try:
        detections = _FORMATS[suffix](source)
        groups = detections.images
        if not settings.class_agnostic:
            groups = groups * len(groups) + detections.labels  # both count from 0, so pairs stay distinct
        kept = samebits.batched_nms(
            detections.boxes,
            detections.scores,
            groups,
            settings.iou_threshold,
            score_threshold=settings.score_threshold,
        )
    except OSError as error:
        raise FileError(f"cannot read {source}: {error.strerror or error}") from None
    except (TypeError, ValueError) as error:
        raise FileError(f"{source}: {error}") from None
    with replacing(output) as stream:
        detections.write(kept, stream)
    return len(kept), len(groups)
