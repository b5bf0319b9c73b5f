"""pycocotools' IoU of boxes as ours."""

import functools
import importlib
from collections.abc import Callable
from typing import Any

import numpy as np

from samebits.core.patching import Patch, Switches
from samebits.core.undoing import Undo
from samebits.frameworks.redirection import unknown
from samebits.ops.box_iou import box_iou

_RELEASES = "2.0.8 2.0.9 2.0.10 2.0.11"  # its function is compiled, and so has no source to go by


def patch_pycocotools() -> Patch:
    """Make `pycocotools.mask.iou`, and so `COCOeval`, take the IoU of boxes from `box_iou`.

    It holds for the whole process, until `.undo()` or the end of a `with`. Finite boxes give the same bytes
    as before. Masks and keypoints stay pycocotools'. [A release that samebits does not
    know](frameworks.md#known-releases) raises `RuntimeError`.

    >>> import samebits
    >>> from pycocotools import mask
    >>> with samebits.patch_pycocotools():
    ...     mask.iou([[0, 0, 7, 10]], [[0, 0, 10, 10], [0, 0, 50, 50]], [0, 1])
    array([[0.7, 1. ]])
    """
    return _SWITCHES.thrown()


def _throw(undo: Undo) -> None:
    mask = importlib.import_module("pycocotools.mask")
    version = importlib.import_module("importlib.metadata").version("pycocotools")  # slow to import
    if version not in _RELEASES.split() or getattr(mask.iou, "__module__", None) != "pycocotools._mask":
        raise unknown("pycocotools", version, "pycocotools.mask.iou")
    undo.replace([(mask, "iou", functools.partial(_iou, mask.iou))])


_SWITCHES = Switches(_throw)


def _iou(original: Callable[..., Any], dt: Any, gt: Any, pyiscrowd: Any) -> Any:
    """The arguments have pycocotools' names."""
    if not len(dt) or not len(gt):
        return []
    if isinstance(dt[0], dict) or isinstance(gt[0], dict):  # masks
        return original(dt, gt, pyiscrowd)
    has_no_crowd = len(pyiscrowd) == len(gt) and not any(pyiscrowd)  # the usual call, and a quicker one
    crowd = None if has_no_crowd else np.asarray(pyiscrowd, bool)
    return box_iou(np.asarray(dt, np.float64), np.asarray(gt, np.float64), "xywh", crowd=crowd)
