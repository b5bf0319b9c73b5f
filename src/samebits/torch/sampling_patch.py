"""Switches PyTorch's `grid_sample` and `interpolate` to ours, and back."""

import torch

from samebits.core.patching import Patch, Switches
from samebits.core.undoing import Undo
from samebits.torch import sampling_stand_ins
from samebits.torch.fallback import WARNED
from samebits.torch.recoding import recode


def patch_sampling() -> Patch:
    """Make `grid_sample` and `interpolate` of `torch.nn.functional` run ours, whose gradients repeat.

    It holds for the whole process, for models built before or after, until `.undo()` or the end of a `with`.
    Input that samebits does not take, such as a volume, still goes to PyTorch, with one warning that gives
    the reason. TorchScript and ONNX export keep PyTorch's operators. [Training](training.md) has the recipe.

    >>> import samebits, torch
    >>> image = torch.ones(1, 1, 2, 2, requires_grad=True)
    >>> with samebits.torch.patch_sampling():
    ...     torch.nn.Upsample(scale_factor=2, mode="bilinear")(image).sum().backward()
    >>> image.grad
    tensor([[[[4., 4.],
              [4., 4.]]]])
    """
    return _SWITCHES.thrown()


def _throw(undo: Undo) -> None:
    for stand_in in sampling_stand_ins.grid_sample, sampling_stand_ins.interpolate:
        recode(undo, "torch.nn.functional", stand_in, sampling_stand_ins.SCRIPT_WARNING)
        WARNED.difference_update([kind for kind in WARNED if kind[0] == stand_in.__name__])
    # A graph of Dynamo's only names these functions, so the caches on disk cannot tell whose they were.
    config = torch.compiler.config
    undo.replace([(config, "cache_key_tag", f"{config.cache_key_tag} samebits.patch_sampling")])


_SWITCHES = Switches(_throw)
