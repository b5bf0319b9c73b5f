"""Switches torchvision's operators to ours, and back."""

import importlib

from samebits.core.options import flag
from samebits.core.patching import Patch, Switches
from samebits.core.undoing import Undo
from samebits.torch import stand_ins
from samebits.torch.fallback import WARNED
from samebits.torch.recoding import recode
from samebits.torch.warm_start import warm_start

_TARGETS = {
    "nms": "torchvision.ops.boxes",
    "batched_nms": "torchvision.ops.boxes",
    "box_iou": "torchvision.ops.boxes",
    "roi_align": "torchvision.ops.roi_align",
    "_multiscale_roi_align": "torchvision.ops.poolers",
}


def patch_torchvision(*, warmup: bool = True) -> Patch:
    """Make torchvision's `nms`, `batched_nms`, `box_iou`, `roi_align` and `MultiScaleRoIAlign` run ours.

    It holds for the whole process, for models built before or after, until `.undo()` or the end of a `with`.
    Input that samebits does not take, such as quantized boxes, still goes to torchvision, with one warning
    that gives the reason. So does TorchScript, while [ONNX export](onnx.md) keeps our rules. The IoU of
    rotated boxes becomes the right one, and so is not torchvision's CPU result.

    Args:
        warmup: compile the usual kernels now, or load them from the cache, so that no call has to wait.

    >>> import samebits, torch, torchvision
    >>> nothing = torch.zeros(1, 4)
    >>> with samebits.torch.patch_torchvision():
    ...     torchvision.ops.box_iou(nothing, nothing)
    tensor([[0.]])
    >>> torchvision.ops.box_iou(nothing, nothing)
    tensor([[nan]])
    """
    importlib.import_module("torchvision")  # so that its absence is told before anything compiles
    if flag("warmup", warmup):
        warm_start()
    return SWITCHES.thrown()


def _throw(undo: Undo) -> None:
    for name, module in _TARGETS.items():
        recode(undo, module, getattr(stand_ins, name), stand_ins.SCRIPT_WARNING)
    WARNED.clear()


SWITCHES = Switches(_throw)
