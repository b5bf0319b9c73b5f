"""MXNet's SSD head."""

from samebits.ops.multibox.api import multibox_detection, multibox_prior

__all__ = ["multibox_detection", "multibox_prior"]
