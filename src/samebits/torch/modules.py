"""The RoIAlign operators as layers."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from samebits.ops.roi_align.api import multiscale_roi_align, roi_align
from samebits.ops.roi_align.params import bin_counts


class RoIAlign(torch.nn.Module):
    """`samebits.roi_align` with its options fixed. It takes the arguments of torchvision's layer."""

    def __init__(
        self,
        output_size: int | tuple[int, int],
        spatial_scale: float,
        sampling_ratio: int,
        aligned: bool = False,
    ) -> None:
        super().__init__()
        self.output_size = output_size
        self.spatial_scale = spatial_scale
        self.sampling_ratio = sampling_ratio
        self.aligned = aligned

    def forward(self, input: torch.Tensor, rois: torch.Tensor | Sequence[torch.Tensor]) -> torch.Tensor:
        """Pool the regions `rois` from the maps `input`."""
        return roi_align(input, rois, self.output_size, self.spatial_scale, self.sampling_ratio, self.aligned)

    def extra_repr(self) -> str:
        names = "output_size", "spatial_scale", "sampling_ratio", "aligned"
        return ", ".join(f"{name}={getattr(self, name)}" for name in names)


class MultiScaleRoIAlign(torch.nn.Module):
    """`samebits.multiscale_roi_align` on named maps. It takes the arguments of torchvision's layer.

    As in torchvision, the first call sets `scales` and later calls reuse them: each is the power of two
    nearest to the map's height over the tallest image's.

    >>> import samebits, torch
    >>> maps = {"p2": torch.ones(1, 8, 80, 80), "p3": torch.ones(1, 8, 40, 40)}
    >>> pool = samebits.torch.MultiScaleRoIAlign(["p2", "p3"], output_size=7, sampling_ratio=2)
    >>> pool(maps, [torch.tensor([[0.0, 0, 50, 50], [0, 0, 300, 300]])], [(320, 320)]).shape
    torch.Size([2, 8, 7, 7])
    >>> pool.scales
    [0.25, 0.125]
    """

    def __init__(
        self,
        featmap_names: Sequence[str],
        output_size: int | tuple[int, int],
        sampling_ratio: int,
        *,
        canonical_scale: float = 224,
        canonical_level: int = 4,
    ) -> None:
        super().__init__()
        self.featmap_names = featmap_names
        self.output_size = bin_counts("output_size", output_size)
        self.sampling_ratio = sampling_ratio
        self.canonical_scale = canonical_scale
        self.canonical_level = canonical_level
        self.scales: list[float] | None = None

    def forward(
        self,
        x: Mapping[str, torch.Tensor],
        boxes: Sequence[torch.Tensor],
        image_shapes: Sequence[tuple[int, int]],
    ) -> torch.Tensor:
        """Pool from the maps of `x` that `featmap_names` lists, in the order of `x`."""
        features = [maps for name, maps in x.items() if name in self.featmap_names]
        if not features:
            raise ValueError(f"x must hold one of the maps {list(self.featmap_names)}, got {list(x)}")
        scales = self.scales or _infer_scales(features, image_shapes)
        result = multiscale_roi_align(
            features,
            boxes,
            self.output_size,
            scales,
            self.sampling_ratio,
            canonical_scale=self.canonical_scale,
            canonical_level=self.canonical_level,
        )
        self.scales = scales  # only now, so that a refused call leaves nothing behind
        return result

    def extra_repr(self) -> str:
        names = "featmap_names", "output_size", "sampling_ratio"
        return ", ".join(f"{name}={getattr(self, name)}" for name in names)


def _infer_scales(features: Sequence[torch.Tensor], image_shapes: Sequence[tuple[int, int]]) -> list[float]:
    tallest = max([0, *(_as_now(shape[0]) for shape in image_shapes)])
    if tallest <= 0:
        raise ValueError(f"image_shapes must hold the (height, width) of each image, got {image_shapes!r}")
    # A ratio of two sizes is never near enough to a midpoint for log2's rounding to matter.
    return [2.0 ** round(math.log2(max(_as_now(maps.shape[-2]), 1) / tallest)) for maps in features]


def _as_now(size: Any) -> int:
    """The scales serve later sizes too, so reading a size must not fix it in an ONNX graph."""
    if isinstance(size, torch.SymInt) and torch.onnx.is_in_onnx_export():
        size = size.node.hint
    return int(size)
