"""Takes regions in, in each of the forms that torchvision and Caffe2 allow."""

import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from samebits.core.arrays import ArrayLike
from samebits.core.operands import Operand, receive, receive_boxes, same_device


def receive_regions(
    boxes: ArrayLike, images: int, float64: bool, check_count: Callable[[int], None]
) -> Operand:
    """(K, 5) rows of image and corners, or (K, 4) corners in image 0. K is checked before any copy."""
    if isinstance(boxes, (list, tuple)) and boxes and is_a_set_of_boxes(boxes[0]):
        return _joined(boxes, images, float64, check_count)
    regions = receive("boxes", boxes)
    shape = regions.data.shape
    if shape == (0,):  # what a list of no boxes turns into
        regions.data = regions.data.reshape(0, 5)
    elif len(shape) != 2 or shape[1] not in (4, 5):
        raise ValueError(
            "boxes must have shape (K, 5) or (K, 4), or be a list with one (L, 4) for each image, "
            f"got {tuple(shape)}"
        )
    check_count(shape[0])
    return regions


def is_a_set_of_boxes(item: Any) -> bool:
    """As opposed to one box's row of numbers."""
    if isinstance(item, (list, tuple)):
        return not item or isinstance(item[0], (list, tuple)) or getattr(item[0], "ndim", 0) > 0
    return getattr(item, "ndim", 0) > 1 or getattr(item, "shape", None) == (0,)


def _joined(boxes: Sequence[Any], images: int, float64: bool, check_count: Callable[[int], None]) -> Operand:
    if len(boxes) > images:
        raise ValueError(
            f"boxes must have at most one entry for each of the {images} images, got {len(boxes)}"
        )
    parts = tuple(receive_boxes(f"boxes[{image}]", part) for image, part in enumerate(boxes))
    same_device(parts)
    dtype, counts = "float64" if float64 else "float32", [part.data.shape[0] for part in parts]
    check_count(sum(counts))
    if parts[0].gpu is None:
        table, end = np.empty((sum(counts), 5), dtype), 0
        with np.errstate(all="ignore"):
            for image, part in enumerate(parts):
                start, end = end, end + len(part.data)
                table[start:end, 0], table[start:end, 1:] = image, part.data
    else:
        torch = sys.modules["torch"]
        table = parts[0].data.new_empty((sum(counts), 5), dtype=getattr(torch, dtype))
        torch.cat([part.data.detach().to(table.dtype) for part in parts], out=table.narrow(1, 1, 4))
        for image, column in enumerate(table.select(1, 0).split_with_sizes(counts)):
            column.fill_(image)  # copying the numbers from the host would wait for the device
    return Operand("boxes", table, dtype, parts[0].gpu, any(part.is_tensor for part in parts))
