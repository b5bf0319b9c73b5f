"""PyTorch modules with the arguments of torchvision's. The names in `__all__` are public."""

from samebits.torch.modules import MultiScaleRoIAlign, RoIAlign

__all__ = ["MultiScaleRoIAlign", "RoIAlign"]
