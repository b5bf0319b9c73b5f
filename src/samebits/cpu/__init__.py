"""The CPU back end: Numba kernels over NumPy arrays. Input is already validated."""

from samebits.cpu.box_iou import box_iou
from samebits.cpu.nms import nms

__all__ = ["box_iou", "nms"]
