"""What the detection heads share. It has no operator of its own."""
