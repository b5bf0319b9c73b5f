"""MXNet's region proposal head."""

from samebits.ops.proposal.api import proposal

__all__ = ["proposal"]
