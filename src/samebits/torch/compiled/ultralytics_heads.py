"""Ultralytics' anchors and post-processing in fewer steps, with the same bytes."""

import functools
import inspect
import sys
from typing import Any

import torch
from torch import Tensor

from samebits.ops.detect.api import detect
from samebits.torch.compiled.capture import THREAD
from samebits.torch.compiled.known_code import Original, Replacement, captured

_ANY_OTHER = "multi_label", "rotated", "end2end", "return_idxs"


def groups() -> list[list[Replacement]]:
    head, nms = sys.modules.get("ultralytics.nn.modules.head"), sys.modules.get("ultralytics.utils.nms")
    backend = getattr(sys.modules.get("ultralytics.nn.autobackend"), "AutoBackend", None)
    ops = sys.modules.get("ultralytics.utils.ops")
    return [
        [Replacement(backend, "warmup", _skip, "b56d4d10")],
        [
            Replacement(getattr(head, "Detect", None), "_get_decode_boxes", _decode, "18fa26be"),
            Replacement(head, "make_anchors", _anchors, "e9c8f1f0"),
        ],
        # Under `patch_ultralytics` it has other code, which then runs as it does in the mode.
        [Replacement(nms, "non_max_suppression", _suppress, "0e61833c")],
        [
            Replacement(ops, "scale_boxes", _scale, "cf32d570"),
            Replacement(ops, "clip_boxes", _clip, "78801402"),
        ],
    ]


def _skip(*_: Any, **__: Any) -> None:
    """The warm-up would be captured too, and never run again."""


def _decode(original: Original, head: Any, *args: Any) -> Any:
    """Comparing with the last call's shape would make a graph for each size."""
    head.shape = None
    return original(head, *args)


def _anchors(original: Original, maps: Any, strides: Any, *args: Any) -> tuple[Tensor, Tensor]:
    """The original reads each stride on the host."""
    if not isinstance(maps, list) or not isinstance(strides, Tensor) or strides.device != maps[0].device:
        return original(maps, strides, *args)
    points, _ = original(maps, [1.0] * len(maps), *args)
    spread = [strides[at].expand(each.size(2) * each.size(3), 1) for at, each in enumerate(maps)]
    return points, torch.cat(spread).to(points.dtype)


def _suppress(original: Original, prediction: Any, *args: Any, **kwargs: Any) -> Any:
    options = _options(original, prediction, args, kwargs)
    found = prediction[0] if isinstance(prediction, (list, tuple)) else prediction
    is_plain = options["classes"] is None and not any(options[name] for name in _ANY_OTHER)
    is_usual = (
        found.dtype is torch.float32 and found.size(-1) != 6 and found.numel() and options["max_det"] > 0
    )
    is_valid = all(0 <= options[name] <= 1 for name in ("conf_thres", "iou_thres"))
    if not (is_plain and is_usual and is_valid and "torchvision" in sys.modules and THREAD.captures):
        return original(prediction, *args, **kwargs)
    names = "conf_thres", "iou_thres", "max_det", "max_nms"
    settings = [
        *map(options.get, names),
        options["nc"] or found.size(1) - 4,
        options["max_wh"] * (not options["agnostic"]),
    ]
    counts, rows = captured(_detect, _OWNER, found, sys.modules[original.__module__].xywh2xyxy, *settings)
    return [rows[image, :count] for image, count in enumerate(counts.tolist())]


class Ultralytics(torch.nn.Module):
    """A capture belongs to a module, and their function has none."""


_OWNER = Ultralytics()
_signature = functools.cache(inspect.signature)


def _options(original: Original, prediction: Any, args: Any, kwargs: Any) -> dict[str, Any]:
    bound = _signature(original).bind(prediction, *args, **kwargs)
    bound.apply_defaults()
    return bound.arguments


def _detect(
    _: Any,
    prediction: Tensor,
    corners: Original,
    least: float,
    overlap: float,
    limit: int,
    top: int,
    classes: int,
    apart: int,
) -> tuple[Tensor, Tensor]:
    """Boxes are moved apart by their class as in the original, since that rounds them."""
    rows = prediction.mT
    boxes, (scores, labels) = corners(rows[..., :4]), rows[..., 4 : 4 + classes].max(2, keepdim=True)
    labels = labels.float()
    passing = torch.where(scores > least, scores, -torch.inf)
    limits: dict[str, Any] = {
        "score_threshold": -1.0,
        "iou_threshold": overlap,
        "max_detections": limit,
        "pre_nms_top_k": top,
    }
    found = detect(boxes + labels * apart, passing, **limits)
    table = torch.cat((boxes, scores, labels, rows[..., 4 + classes :]), 2)
    return found.counts, table.gather(
        1, found.indices.clamp(min=0).unsqueeze(2).expand(-1, -1, table.size(2))
    )


def _are_corners(boxes: Any) -> bool:
    return type(boxes) is Tensor and boxes.dtype is torch.float32 and boxes.shape[-1:] == (4,)


def _scale(original: Original, *args: Any, **kwargs: Any) -> Any:
    """Undoes the letterbox for both corners at once, and leaves out the steps that change no bit."""
    if kwargs or len(args) != 3 or not _are_corners(args[1]):
        return original(*args, **kwargs)
    padded, boxes, image = args
    ratio = min(padded[0] / image[0], padded[1] / image[1])
    for axis in 0, 1:
        resized, column = max(round(image[axis] * ratio), 1), boxes[..., 1 - axis :: 2]
        if margin := round((padded[axis] - resized) / 2 - 0.1):
            column.sub_(margin)
        if resized != image[axis]:
            column.div_(resized / image[axis])
    return sys.modules[original.__module__].clip_boxes(boxes, image)


def _clip(original: Original, boxes: Any, shape: Any) -> Any:
    if not _are_corners(boxes):
        return original(boxes, shape)
    for axis in 0, 1:
        boxes[..., 1 - axis :: 2].clamp_(0, shape[axis])
    return boxes
