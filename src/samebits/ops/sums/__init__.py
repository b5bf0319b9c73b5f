"""Sums and means over any axes, and running sums. They are inner layers."""

from samebits.ops.sums.api import cumsum, mean_over, sum_over

__all__ = ["cumsum", "mean_over", "sum_over"]
