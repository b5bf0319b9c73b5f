"""Pairwise intersection over union."""

from samebits.ops.box_iou.api import box_iou

__all__ = ["box_iou"]
