"""Layers with the arguments of `torch.nn.functional`, and the same bits on CPU and GPU. Forward only."""

from samebits.runtime import entry as _entry

# One line for each family. Those with no name here have only inner layers.
# isort: off
# isort: on

__all__ = [name for name in _entry.PUBLIC if name in _entry.LAYERS]
