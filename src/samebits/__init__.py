"""Object-detection operators that return the same bits on CPU and GPU.

The names in the `__all__` of this module, `samebits.testing` and `samebits.torch` are the public interface.
All else is internal.
"""

import importlib
from typing import TYPE_CHECKING

from samebits.check.consistency import check_consistency
from samebits.check.report import Report
from samebits.ops.box_iou import box_iou
from samebits.ops.decode_boxes import decode_boxes
from samebits.ops.detect import detect
from samebits.ops.multibox import multibox_detection, multibox_prior
from samebits.ops.nms import batched_nms, nms
from samebits.ops.proposal import proposal
from samebits.ops.reduce import reduce
from samebits.ops.roi_align import multiscale_roi_align, roi_align, roi_align_backward

__version__ = "0.1.0"
__all__ = [
    "Report",
    "batched_nms",
    "box_iou",
    "check_consistency",
    "decode_boxes",
    "detect",
    "multibox_detection",
    "multibox_prior",
    "multiscale_roi_align",
    "nms",
    "proposal",
    "reduce",
    "roi_align",
    "roi_align_backward",
]

if not TYPE_CHECKING:  # which would take every misspelt name for a module

    def __getattr__(name: str) -> object:
        """`samebits.torch` loads PyTorch, so it waits until it is used."""
        if name not in ("testing", "torch"):
            raise AttributeError(f"module 'samebits' has no attribute {name!r}")
        return importlib.import_module(f"samebits.{name}")
