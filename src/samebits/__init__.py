"""Object-detection operators that return the same bits on CPU and GPU.

The names in `__all__` are the public interface; every submodule is internal.
"""

from samebits.ops.box_iou import box_iou
from samebits.ops.nms import batched_nms, nms

__version__ = "0.1.0"
__all__ = ["batched_nms", "box_iou", "nms"]
