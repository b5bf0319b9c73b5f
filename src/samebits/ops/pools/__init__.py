"""Average and adaptive pools. They are inner layers."""

from samebits.ops.pools.api import adaptive_avg_pool2d, adaptive_max_pool2d, avg_pool2d

__all__ = ["adaptive_avg_pool2d", "adaptive_max_pool2d", "avg_pool2d"]
