"""Functions such as `log`, `tanh` and `gelu`. They are inner layers."""

from samebits.ops.functions.api import elementwise, pairwise

__all__ = ["elementwise", "pairwise"]
