"""Softmax and the norms, whose sums each depend on one row alone."""

from samebits.ops.rows.api import batch_norm, group_norm, layer_norm, softmax

__all__ = ["batch_norm", "group_norm", "layer_norm", "softmax"]
