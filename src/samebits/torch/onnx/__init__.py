"""Hands each family's `onnx` module to PyTorch's two exporters. Nothing here loads before an export."""
