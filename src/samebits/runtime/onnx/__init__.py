"""Writes ONNX nodes, for whichever exporter is running. Each family's `onnx` module is made of this."""
