"""What the heads share on the CPU."""
