"""Pools on the CPU."""
