"""The contract as slow, obvious NumPy. It shares no code with the kernels, and validates nothing."""

from samebits.reference.box_iou import box_iou, box_iou_backward
from samebits.reference.nms import batched_nms, nms
from samebits.reference.roi_align import multiscale_roi_align, roi_align, roi_align_backward

__all__ = [
    "batched_nms",
    "box_iou",
    "box_iou_backward",
    "multiscale_roi_align",
    "nms",
    "roi_align",
    "roi_align_backward",
]
