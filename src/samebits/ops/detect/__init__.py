"""A detector's whole post-processing."""

from samebits.ops.detect.api import Detections, detect

__all__ = ["Detections", "detect"]
