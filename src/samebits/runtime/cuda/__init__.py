"""Triton's side of the runtime: the one launcher, memory, and reading and writing tensors."""
