"""Boxes from anchors and deltas."""

from samebits.ops.decode_boxes.api import decode_boxes

__all__ = ["decode_boxes"]
