"""Sampling and its gradients on a GPU."""

from samebits.ops.sampling.cuda.grid import grid_sample
from samebits.ops.sampling.cuda.grid_gradient import grid_sample_backward
from samebits.ops.sampling.cuda.resizing import interpolate
from samebits.ops.sampling.cuda.resizing_gradient import interpolate_backward

__all__ = ["grid_sample", "grid_sample_backward", "interpolate", "interpolate_backward"]
