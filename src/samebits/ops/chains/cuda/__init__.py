"""Functions on a GPU."""
