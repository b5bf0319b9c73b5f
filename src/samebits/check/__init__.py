"""Inputs that expose differences between implementations, and the fingerprints of our results on them."""
