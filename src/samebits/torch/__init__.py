"""samebits in PyTorch. `__all__` is public, and importing this registers `torch.ops.samebits`."""

from samebits.torch import library  # noqa: F401
from samebits.torch.modules import MultiScaleRoIAlign, RoIAlign
from samebits.torch.patch import patch_torchvision

__all__ = ["MultiScaleRoIAlign", "RoIAlign", "patch_torchvision"]
