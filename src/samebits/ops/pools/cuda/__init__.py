"""Pools on a GPU."""
