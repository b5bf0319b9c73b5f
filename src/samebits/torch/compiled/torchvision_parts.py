"""Which parts of torchvision's detectors are captured, and their transform without copies to the device."""

import functools
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import Module
from torch.nn.modules import module as all_modules

from samebits.runtime.forking import load
from samebits.torch.compiled.known_code import Original, Replacement

PADS_ON = ("cuda",)  # where waiting for the count of proposals costs more than some empty ones

HOME = "torchvision.models.detection"
_DETECTORS = "GeneralizedRCNN", "FCOS", "RetinaNet", "SSD"
_LOOPING = (
    *_DETECTORS,
    "GeneralizedRCNNTransform",
    "RegionProposalNetwork",
    "RoIHeads",
    "MultiScaleRoIAlign",
)


def _class_of_forward(module: Module) -> str:
    owner = next(each for each in type(module).__mro__ if "forward" in vars(each))
    return owner.__name__ if owner.__module__.startswith("torchvision.") else ""


def never_captures(module: Module) -> bool:
    """That would trace the backbone for nothing, compile the transform for each size, or copy the maps."""
    return _class_of_forward(module) in _LOOPING


def is_stock_backbone(module: Module, model: Module) -> bool:
    """Whether only torchvision's own heads read its maps. They take any layout."""
    owners = [each for each in model.modules() if ("backbone", module) in each.named_children()]
    heads = [
        each
        for owner in owners
        for child in owner.children()
        if child is not module
        for each in child.modules()
    ]
    return (
        bool(owners) and all(_class_of_forward(each) in _DETECTORS for each in owners) and _are_stock(heads)
    )


def _are_stock(parts: Sequence[Any]) -> bool:
    return all(type(each).__module__.startswith(("torch.", "torchvision.")) for each in parts)


def groups() -> list[list[Replacement]]:
    detectors = load(HOME)
    return [
        [Replacement(detectors.generalized_rcnn.GeneralizedRCNN, "forward", _in_two_stages, "fd69bff2")],
        [Replacement(detectors.transform.GeneralizedRCNNTransform, "normalize", _normalize, "4bb05d6f")],
        [Replacement(detectors.transform, "resize_boxes", _resize_boxes, "6ad1de58")],
    ]


class _Thread(threading.local):
    padding_rpn: Module | None = None  # whose proposals may be padded with boxes of no size


THREAD = _Thread()


def _in_two_stages(original: Original, model: Any, *args: Any, **kwargs: Any) -> Any:
    """The stock second stage takes each region alone, and drops a box of no size. No hook may see them."""
    heads = [*model.roi_heads.modules()]
    is_hooked = any(each._forward_hooks or each._forward_pre_hooks for each in (model.rpn, *heads))
    is_hooked |= bool(all_modules._global_forward_hooks or all_modules._global_forward_pre_hooks)
    is_patched = any("forward" in vars(each) or "postprocess_detections" in vars(each) for each in heads)
    is_usual = not (is_hooked or is_patched) and _are_stock(
        [*heads, getattr(model.roi_heads, "box_coder", None)]
    )
    THREAD.padding_rpn = model.rpn if is_usual else None
    try:
        return original(model, *args, **kwargs)
    finally:
        THREAD.padding_rpn = None


@functools.lru_cache(maxsize=256)
def on_device(rows: tuple[tuple[float, ...], ...], device: torch.device) -> Tensor:
    """Kept, since a copy to a GPU waits for all that it has to do."""
    with torch.inference_mode(False):
        return torch.tensor(rows, dtype=torch.float32, device=device)


def _normalize(original: Original, transform: Any, image: Tensor) -> Tensor:
    lists = transform.image_mean, transform.image_std
    are_lists = all(isinstance(each, (list, tuple)) for each in lists)
    if torch.compiler.is_dynamo_compiling() or image.dtype is not torch.float32 or not are_lists:
        return original(transform, image)
    mean, deviation = (on_device((tuple(each),), image.device).view(-1, 1, 1) for each in lists)
    return (image - mean) / deviation


def _resize_boxes(
    original: Original, boxes: Tensor, original_size: Sequence[int], new_size: Sequence[int]
) -> Tensor:
    if torch.compiler.is_dynamo_compiling() or boxes.dtype is not torch.float32:
        return original(boxes, original_size, new_size)
    down, along = (np.array(new_size, np.float32) / np.array(original_size, np.float32)).tolist()
    return boxes * on_device(((along, down, along, down),), boxes.device)
