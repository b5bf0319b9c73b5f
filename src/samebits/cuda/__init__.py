"""The CUDA back end: Triton kernels over PyTorch tensors. Input is already validated."""

from samebits.cuda.box_iou import box_iou, box_iou_backward
from samebits.cuda.decode_boxes import decode_boxes
from samebits.cuda.detect import detect
from samebits.cuda.multibox import multibox_detection, multibox_prior
from samebits.cuda.nms import nms
from samebits.cuda.proposal import proposal
from samebits.cuda.reduce import reduce
from samebits.cuda.roi_align import roi_align
from samebits.cuda.roi_gradient import roi_align_backward

__all__ = [
    "box_iou",
    "box_iou_backward",
    "decode_boxes",
    "detect",
    "multibox_detection",
    "multibox_prior",
    "nms",
    "proposal",
    "reduce",
    "roi_align",
    "roi_align_backward",
]
