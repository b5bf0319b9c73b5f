"""Correctly rounded reductions."""

from samebits.ops.reduce.api import reduce

__all__ = ["reduce"]
