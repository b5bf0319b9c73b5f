"""The contract as slow, obvious NumPy. It shares no code with the kernels, and validates nothing."""

from samebits.reference.box_iou import box_iou
from samebits.reference.nms import batched_nms, nms

__all__ = ["batched_nms", "box_iou", "nms"]
