"""What the families of layers share."""
