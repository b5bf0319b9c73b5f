"""The CUDA back end: Triton kernels over PyTorch tensors. Input is already validated."""

from samebits.cuda.box_iou import box_iou
from samebits.cuda.nms import nms

__all__ = ["box_iou", "nms"]
