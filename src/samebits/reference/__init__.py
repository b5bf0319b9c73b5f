"""The contract as slow, obvious NumPy. It shares no code with the kernels, and validates nothing."""

from samebits.reference.box_iou import box_iou, box_iou_backward
from samebits.reference.decode_boxes import decode_boxes, decode_boxes_backward
from samebits.reference.detect import detect
from samebits.reference.multibox import multibox_detection, multibox_prior
from samebits.reference.nms import batched_nms, nms
from samebits.reference.proposal import proposal
from samebits.reference.reduce import reduce
from samebits.reference.roi_align import multiscale_roi_align, roi_align, roi_align_backward

__all__ = [
    "batched_nms",
    "box_iou",
    "box_iou_backward",
    "decode_boxes",
    "decode_boxes_backward",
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
