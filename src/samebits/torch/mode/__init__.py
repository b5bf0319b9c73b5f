"""`reproducible()`: runs each of PyTorch's operations as ours, lets it pass as exact, or refuses it."""
