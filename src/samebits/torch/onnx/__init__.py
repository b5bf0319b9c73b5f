"""Hands each family's `onnx` module to PyTorch's two exporters."""
