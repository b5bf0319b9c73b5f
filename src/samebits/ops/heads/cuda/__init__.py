"""What the heads share on a GPU."""
