"""Object-detection operators that return the same bits on CPU and GPU.

The names in the `__all__` of this module, `samebits.testing` and `samebits.torch` are the public interface.
All else is internal.
"""

import importlib
from typing import TYPE_CHECKING

from samebits.ops.box_iou import box_iou
from samebits.ops.decode_boxes import decode_boxes
from samebits.ops.detect import detect
from samebits.ops.multibox import multibox_detection, multibox_prior
from samebits.ops.nms import batched_nms, nms
from samebits.ops.proposal import proposal
from samebits.ops.reduce import reduce
from samebits.ops.roi_align import multiscale_roi_align, roi_align, roi_align_backward
from samebits.thread_limit import get_num_threads, set_num_threads

__version__ = "0.1.0"
__all__ = [
    "Report",
    "batched_nms",
    "box_iou",
    "check_consistency",
    "decode_boxes",
    "detect",
    "get_num_threads",
    "multibox_detection",
    "multibox_prior",
    "multiscale_roi_align",
    "nms",
    "proposal",
    "reduce",
    "roi_align",
    "roi_align_backward",
    "set_num_threads",
]

if TYPE_CHECKING:  # which would take every misspelt name for one that loads late
    from samebits.check.consistency import check_consistency
    from samebits.check.report import Report
else:

    def __getattr__(name: str) -> object:
        """PyTorch and the checker take time to load, so they wait until they are used."""
        if name in ("testing", "torch"):
            return importlib.import_module(f"samebits.{name}")
        if name in ("Report", "check_consistency"):
            return getattr(importlib.import_module("samebits.check.consistency"), name)
        raise AttributeError(f"module 'samebits' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
