"""Functions on the CPU."""
