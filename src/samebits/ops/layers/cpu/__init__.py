"""What the CPU kernels of layers share."""
