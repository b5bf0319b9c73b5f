"""samebits in PyTorch. `__all__` is public, and importing this registers `torch.ops.samebits`."""

import torch

from samebits.runtime import entry

if not hasattr(getattr(torch, "Tag", None), "cudagraph_unsafe") or not entry.has_recent_torch():
    raise ImportError(str(entry.old_torch_error()))

from samebits.torch import library  # noqa: F401
from samebits.torch.compiled.api import compile
from samebits.torch.mode.context import reproducible
from samebits.torch.model_check.api import check_model
from samebits.torch.modules import MultiScaleRoIAlign, RoIAlign
from samebits.torch.patch import patch_torchvision
from samebits.torch.sampling_patch import patch_sampling
from samebits.torch.ultralytics import patch_ultralytics

__all__ = [
    "MultiScaleRoIAlign",
    "RoIAlign",
    "check_model",
    "compile",
    "patch_sampling",
    "patch_torchvision",
    "patch_ultralytics",
    "reproducible",
]
