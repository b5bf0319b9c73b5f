"""Ordering on the CPU."""
