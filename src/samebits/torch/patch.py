"""Switches torchvision's operators to ours, and back.

Models and other libraries hold on to torchvision's functions, so rebinding names would miss them, and undoing
it would miss those taken meanwhile. Instead each function keeps its identity and gets new code.
"""

import contextlib
import importlib
import inspect
import types
import warnings
from collections.abc import Callable
from typing import Any

from samebits.core.options import flag
from samebits.core.patching import Patch, Switches, replace
from samebits.torch import stand_ins
from samebits.torch.fallback import ORIGINALS, WARNED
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
    return _SWITCHES.thrown()


def _throw(stack: contextlib.ExitStack) -> None:
    WARNED.clear()
    for name, module in _TARGETS.items():
        function = inspect.unwrap(getattr(importlib.import_module(module), name))
        _check(name, function)
        original = ORIGINALS[name] = _copy(function)
        function.__prepare_scriptable__ = _scripted_as(original)
        stack.callback(delattr, function, "__prepare_scriptable__")
        replace(stack, [(function, "__code__", getattr(stand_ins, name).__code__)])


_SWITCHES = Switches(_throw)


def _check(name: str, function: Any) -> None:
    fits = isinstance(function, types.FunctionType) and function.__closure__ is None
    if not fits or inspect.getargs(function.__code__) != inspect.getargs(getattr(stand_ins, name).__code__):
        raise RuntimeError(
            f"{_TARGETS[name]}.{name} is not the function that samebits knows, so nothing was patched: "
            "torchvision has changed it, or another library has replaced it"
        )


def _copy(function: Any) -> Callable[..., Any]:
    copy = types.FunctionType(
        function.__code__, function.__globals__, function.__name__, function.__defaults__
    )
    copy.__annotations__ = function.__annotations__
    return copy


def _scripted_as(original: Callable[..., Any]) -> Callable[[], Callable[..., Any]]:
    def prepare() -> Callable[..., Any]:
        warnings.warn(stand_ins.SCRIPT_WARNING, stacklevel=2)
        return original

    return prepare
