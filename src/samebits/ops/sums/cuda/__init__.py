"""Sums on a GPU."""
