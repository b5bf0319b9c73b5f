"""Object-detection operators that return the same bits on CPU and GPU.

The names in the `__all__` of this module, `samebits.nn`, `samebits.testing` and `samebits.torch` are the
public interface. All else is internal.
"""

import importlib
from typing import TYPE_CHECKING, Any

from samebits.core import narrowing as _narrowing
from samebits.runtime import entry as _entry
from samebits.runtime.forking import load as _load
from samebits.thread_limit import get_num_threads as get_num_threads, set_num_threads as set_num_threads

# One line for each family, here or in `nn`. All else finds its records from here, in this order.
# isort: off
from samebits.ops.nms import nms as nms, batched_nms as batched_nms
from samebits.ops.soft_nms import soft_nms as soft_nms
from samebits.ops.merge_boxes import merge_boxes as merge_boxes
from samebits.ops.box_iou import box_iou as box_iou
from samebits.ops.roi_align import (
    roi_align as roi_align,
    roi_align_backward as roi_align_backward,
    multiscale_roi_align as multiscale_roi_align,
)
from samebits.ops.roi_align_rotated import roi_align_rotated as roi_align_rotated
from samebits.ops.decode_boxes import decode_boxes as decode_boxes
from samebits.ops.detect import detect as detect
from samebits.ops.multibox import multibox_prior as multibox_prior, multibox_detection as multibox_detection
from samebits.ops.proposal import proposal as proposal
from samebits.ops.reduce import reduce as reduce
from samebits import nn as nn

from samebits.frameworks.pycocotools import patch_pycocotools as patch_pycocotools
from samebits.frameworks.sahi import patch_sahi as patch_sahi
# isort: on

__version__ = "0.1.0"


def _call_traced(name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    from samebits.torch.tracing import call_traced

    return call_traced(name, args, kwargs)


_entry.call_traced = _call_traced
_narrowing.convert_in_lanes = lambda *arrays: _load("samebits.runtime.cpu.conversion").convert(*arrays)

if TYPE_CHECKING:  # which would take every misspelt name for one that loads late
    from samebits.check.consistency import check_consistency as check_consistency
    from samebits.check.report import Report as Report
else:
    __all__ = sorted(
        {*_entry.PUBLIC, "Report", "check_consistency", "get_num_threads", "set_num_threads"} - _entry.LAYERS
        | {"patch_pycocotools", "patch_sahi"}
    )

    def __getattr__(name: str) -> object:
        """PyTorch and the checker take time to load, so they wait until they are used."""
        if name in ("testing", "torch"):
            return importlib.import_module(f"samebits.{name}")
        if name in ("Report", "check_consistency"):
            return getattr(importlib.import_module("samebits.check.consistency"), name)
        raise AttributeError(f"module 'samebits' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
