"""Convolutions, matrix products and attention."""

from samebits.ops.products.api import conv2d, conv_transpose2d, linear, matmul, scaled_dot_product_attention

__all__ = ["conv2d", "conv_transpose2d", "linear", "matmul", "scaled_dot_product_attention"]
