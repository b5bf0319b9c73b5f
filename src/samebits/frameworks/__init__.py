"""One undoable line for each library that needs no PyTorch, and the way that any of them is redirected."""
