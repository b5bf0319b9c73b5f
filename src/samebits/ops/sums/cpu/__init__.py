"""Sums on the CPU."""
