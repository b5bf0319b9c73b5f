"""Images read between their pixels."""

from samebits.ops.sampling.api import grid_sample, interpolate

__all__ = ["grid_sample", "interpolate"]
