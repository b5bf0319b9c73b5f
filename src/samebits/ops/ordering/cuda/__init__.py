"""Ordering on a GPU."""
