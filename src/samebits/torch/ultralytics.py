"""Ultralytics' loop over images as one `detect` call."""

import contextlib
import functools
import importlib
import math
import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from samebits.core.errors import UnsupportedSetupError
from samebits.core.operands import tracks_gradient
from samebits.core.options import flag
from samebits.core.patching import Patch, Switches
from samebits.core.undoing import Undo
from samebits.frameworks.redirection import redirect
from samebits.ops.detect import detect
from samebits.runtime.announcement import announcing
from samebits.torch.fallback import against_tensors

_DIGESTS = "7fac5f0b ef7971df 66832ede 6a53ea4a 8e99759a 0e61833c"  # oldest first
_LINE = "samebits is compiling its CPU kernels for Ultralytics. They are cached, so this happens once."


def patch_ultralytics(*, warmup: bool = True) -> Patch:
    """Make Ultralytics' `predict`, `val` and `track` post-process each batch with one `detect` call.

    It holds for the whole process, for detect, segment, pose and rotated models built before or after, until
    `.undo()` or the end of a `with`. No time limit drops images, no offset by class rounds boxes, and rotated
    boxes get greedy NMS on their true IoU. [Frameworks](frameworks.md#ultralytics) has each difference. A
    release that samebits does not know raises `RuntimeError`.

    Args:
        warmup: compile the CPU's kernels now, or load them from the cache, so that the times which
            Ultralytics prints do not include that.

    >>> import samebits, torch
    >>> from ultralytics.utils.nms import non_max_suppression
    >>> head = torch.tensor([[[5.0, 6], [5, 5], [10, 10], [10, 10], [0.5, 0.75]]])
    >>> with samebits.torch.patch_ultralytics():
    ...     non_max_suppression(head)[0].tolist()
    [[1.0, 0.0, 11.0, 10.0, 0.75, 0.0]]
    """
    flag("warmup", warmup)
    with contextlib.ExitStack() as unless_done:
        patch = unless_done.enter_context(_SWITCHES.thrown())  # a refusal comes before any compiling
        if warmup:
            _warm_up()
        unless_done.pop_all()
    return patch


def _throw(undo: Undo) -> None:
    module = importlib.import_module("ultralytics.utils.nms")
    redirect(undo, module, "non_max_suppression", _DIGESTS, _suppress)


_SWITCHES = Switches(_throw)


@functools.cache
def _warm_up() -> None:
    """16-bit floats share the kernels of float32."""
    suppress = importlib.import_module("ultralytics.utils.nms").non_max_suppression
    head = torch.ones(1, 7, 64, dtype=torch.float32, device="cpu")
    with announcing(_LINE), contextlib.suppress(UnsupportedSetupError):  # calls will raise it
        for rotated in False, True:
            for multi_label in False, True:
                suppress(head, nc=2, rotated=rotated, multi_label=multi_label)


@torch._disable_dynamo  # type: ignore[attr-defined]  # it would make a graph for each count of detections
def _suppress(original: Callable[..., Any], prediction: Any, **options: Any) -> Any:
    head = prediction[0] if isinstance(prediction, (list, tuple)) else prediction
    needs_no_nms = options["end2end"] or head.shape[-1] == 6  # its code for those is exact, and has no clock
    if needs_no_nms or not (0 <= options["conf_thres"] <= 1 and 0 <= options["iou_thres"] <= 1):
        return original(prediction, **options)
    if reason := _against(head, options):
        warnings.warn(f"samebits left NMS to Ultralytics, with its time limit: {reason}", stacklevel=2)
        return original(prediction, **options)
    return _detections(head.mT, **options)


def _against(head: Tensor, options: dict[str, Any]) -> str | None:
    if torch._C._is_tracing():
        return "it is being traced for TorchScript or ONNX"
    if options.get("labels"):  # of older releases, whose `predict` and `val` never pass it
        return "it was given labels to add to the detections"
    return against_tensors([head])


def _detections(
    rows: Tensor,
    *,
    conf_thres: float,
    iou_thres: float,
    classes: Any,
    agnostic: bool,
    multi_label: bool,
    max_det: int,
    nc: int,
    max_nms: int,
    rotated: bool,
    return_idxs: bool,
    **_: Any,
) -> Any:
    """An anchor's row has a centre and a size, `nc` scores, and then extras, of which an angle is last."""
    nc = nc or rows.size(2) - 4
    boxes, scores, extras = rows[..., :4], rows[..., 4 : 4 + nc], rows[..., 4 + nc :]
    fmt, is_16_bit, has_gradient = "cxcywh", rows.element_size() == 2, tracks_gradient((rows,))
    if rotated:
        fmt, boxes = "cxcywhr", _with_degrees(boxes, rows[..., -1:])
    elif is_16_bit or has_gradient:  # so that NMS sees the rounded corners that come back
        fmt, boxes = "xyxy", _corners(boxes)
    found = detect(
        boxes,
        scores,
        fmt=fmt,
        score_threshold=torch.tensor(conf_thres, dtype=rows.dtype).item() if is_16_bit else conf_thres,
        iou_threshold=iou_thres,
        max_detections=min(max_det, max_nms, rows.size(1) * nc),
        multi_label=bool(multi_label),
        class_agnostic=bool(agnostic),
        pre_nms_top_k=max_nms,
        classes=None if classes is None else _existing(classes, nc),
    )
    counts = found.counts.tolist()
    most = max(counts, default=0)
    anchors, labels = found.indices[:, :most, None], found.labels[:, :most, None]
    if has_gradient:
        columns = [_at(boxes[..., :4], anchors), _at(scores, anchors).gather(2, labels.clamp(min=0))]
    else:
        columns = [found.boxes[:, :most, :4], found.scores[:, :most, None]]
    table = torch.cat([*columns, labels.float(), *([_at(extras, anchors)] if extras.size(2) else [])], 2)
    detections = _unpadded(table, counts)
    return (detections, _unpadded(found.indices, counts)) if return_idxs else detections


def _with_degrees(boxes: Tensor, clockwise_radians: Tensor) -> Tensor:
    wide = torch.promote_types(boxes.dtype, torch.float32)
    return torch.cat((boxes.mT, clockwise_radians.mT.to(wide) * (-180 / math.pi)), 1).mT


def _corners(boxes: Tensor) -> Tensor:
    centres, reaches = boxes.mT[:, :2], boxes.mT[:, 2:] * 0.5
    return torch.cat((centres - reaches, centres + reaches), 1).mT


def _existing(classes: Any, count: int) -> list[int]:
    """To Ultralytics, a class that the model lacks is no error."""
    return [int(each) for each in torch.as_tensor(classes).flatten().tolist() if each in range(count)]


def _at(rows: Tensor, anchors: Tensor) -> Tensor:
    return rows.gather(1, anchors.clamp(min=0).expand(-1, -1, rows.size(2)))


def _unpadded(table: Tensor, counts: list[int]) -> list[Tensor]:
    return [table[image, :count] for image, count in enumerate(counts)]
