"""The CPU back end: Numba kernels over NumPy arrays. Input is already validated."""

from samebits.cpu.box_iou import box_iou, box_iou_backward
from samebits.cpu.narrowing import narrow
from samebits.cpu.nms import nms
from samebits.cpu.roi_align import roi_align, roi_align_backward

__all__ = ["box_iou", "box_iou_backward", "narrow", "nms", "roi_align", "roi_align_backward"]
