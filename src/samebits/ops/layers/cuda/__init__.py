"""What the GPU kernels of layers share."""
