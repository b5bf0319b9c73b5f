"""The CPU back end: Numba kernels over NumPy arrays. Input is already validated."""

from samebits.cpu.box_iou import box_iou, box_iou_backward
from samebits.cpu.decode_boxes import decode_boxes
from samebits.cpu.detect import detect
from samebits.cpu.multibox import multibox_detection, multibox_prior
from samebits.cpu.narrowing import narrow
from samebits.cpu.nms import nms
from samebits.cpu.proposal import proposal
from samebits.cpu.reduce import reduce
from samebits.cpu.roi_align import roi_align, roi_align_backward

__all__ = [
    "box_iou",
    "box_iou_backward",
    "decode_boxes",
    "detect",
    "multibox_detection",
    "multibox_prior",
    "narrow",
    "nms",
    "proposal",
    "reduce",
    "roi_align",
    "roi_align_backward",
]
