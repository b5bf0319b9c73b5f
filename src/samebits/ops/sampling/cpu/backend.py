"""Sampling and its gradients on the CPU."""

from samebits.ops.sampling.cpu.grid_plan import grid_sample, grid_sample_backward
from samebits.ops.sampling.cpu.resizing_plan import interpolate, interpolate_backward

__all__ = ["grid_sample", "grid_sample_backward", "interpolate", "interpolate_backward"]
