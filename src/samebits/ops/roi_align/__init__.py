"""RoIAlign, on one map or a pyramid."""

from samebits.ops.roi_align.api import multiscale_roi_align, roi_align, roi_align_backward

__all__ = ["multiscale_roi_align", "roi_align", "roi_align_backward"]
