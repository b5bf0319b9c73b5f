"""RoIAlign in `torch.ops.samebits`."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from samebits.ops.roi_align.regions import is_a_set_of_boxes
from samebits.runtime.bindings import Binding, as_tensor, shape_of


def _pooled(maps: Tensor, boxes: Tensor, bins: list[int], layout: str) -> Tensor:
    shape, rows = shape_of("the maps", maps, 4), shape_of("boxes", boxes, 1, 2)[0]
    return maps.new_empty((rows, *bins, shape[3]) if layout == "NHWC" else (rows, shape[1], *bins))


def fake(input: Tensor, boxes: Tensor, bins: list[int], *options: Any) -> Tensor:
    return _pooled(input, boxes, bins, options[3] if len(options) > 3 else "NCHW")


def fake_backward(grad: Tensor, _boxes: Tensor, shape: list[int], *_: Any) -> Tensor:
    return grad.new_empty(shape)


def _fake_pyramid(features: list[Tensor], boxes: Tensor, bins: list[int], *options: Any) -> Tensor:
    return _pooled(features[0], boxes, bins, options[5])


def _fake_pyramid_backward(
    grad: Tensor, _boxes: Tensor, shapes: list[int], dtypes: str, *_: Any
) -> list[Tensor]:
    return [
        grad.new_empty(shapes[4 * level : 4 * level + 4], dtype=getattr(torch, name))
        for level, name in enumerate(dtypes.split())
    ]


def fake_table(columns: int, boxes: list[Tensor], _images: int, wide: bool) -> Tensor:
    rows = sum(each.shape[0] for each in boxes)
    return boxes[0].new_empty((rows, columns), dtype=torch.float64 if wide else torch.float32)


def _traced(op: Callable[..., Tensor], **arguments: Any) -> Tensor:
    return op(**in_the_ops_forms(arguments, torch.ops.samebits.join_regions))


def is_by_image(boxes: Any) -> bool:
    return isinstance(boxes, (list, tuple)) and len(boxes) > 0 and is_a_set_of_boxes(boxes[0])


def in_the_ops_forms(arguments: dict[str, Any], join: Callable[..., Tensor]) -> dict[str, Any]:
    """A list with the boxes of each image becomes one table, through the op `join`."""
    boxes = arguments["boxes"]
    if is_by_image(boxes):
        if "input_shape" in arguments:
            source, images = as_tensor(arguments["grad"]), arguments["input_shape"][0]
        else:
            source = as_tensor(arguments["features"][0] if "features" in arguments else arguments["input"])
            images = source.shape[0]
        tensors = [as_tensor(each) for each in boxes]
        arguments["boxes"] = join(tensors, images, source.dtype == torch.float64)
    if "output_size" in arguments and not isinstance(arguments["output_size"], (list, tuple)):
        arguments["output_size"] = [arguments["output_size"]] * 2
    return arguments


BINDINGS = {
    "roi_align": Binding(fake, _traced),
    "roi_align_backward": Binding(fake_backward, _traced, waits=True),
    "multiscale_roi_align": Binding(_fake_pyramid, _traced),
    "multiscale_roi_align_backward": Binding(_fake_pyramid_backward, waits=True),
    "join_regions": Binding(functools.partial(fake_table, 5)),
}
