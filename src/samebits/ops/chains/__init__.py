"""Elementwise steps in float32, several to a kernel, each with the rounding that it has alone."""
