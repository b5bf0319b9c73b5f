"""`topk` and `sort`, in the contract's order. They are inner layers."""

from samebits.ops.ordering.api import sort, topk

__all__ = ["sort", "topk"]
