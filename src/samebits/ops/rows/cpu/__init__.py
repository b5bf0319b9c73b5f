"""Softmax and the norms on the CPU."""
