"""Softmax and the norms on a GPU."""
