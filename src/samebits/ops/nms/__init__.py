"""Non-maximum suppression, and the engine that the heads use too."""

from samebits.ops.nms.api import batched_nms, nms

__all__ = ["batched_nms", "nms"]
