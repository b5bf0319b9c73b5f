"""Resizing, and sampling at given places."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from samebits.runtime.entry import EAGER
from samebits.torch.mode.refusals import RefusalError
from samebits.torch.mode.rules.arithmetic import divide, remainder
from samebits.torch.mode.rules.casts import cast
from samebits.torch.mode.rules.extremes import clamp
from samebits.torch.mode.rules.operands import in_floats
from samebits.torch.mode.rules.pools import planes_then_depth
from samebits.torch.mode.rules.products import matmul
from samebits.torch.mode.rules.ranges import linspace
from samebits.torch.mode.rules.table import rule

_BICUBIC = 2
_GRID_MODES = "bilinear", "nearest"
_PADDINGS = "zeros", "border", "reflection"


def _resizer(mode: str, antialias: bool = False) -> Callable[..., Tensor]:
    def resize(x: Tensor, size: Sequence[int] | None, *options: Any) -> Tensor:
        """One overload takes a list of factors in place of the size, and the other both."""
        aligned, scales = (None, options) if mode.startswith("nearest") else (options[0], options[1:])
        factors = scales[0] if scales and isinstance(scales[0], list) else list(filter(None, scales)) or None
        if size is not None and factors is not None:
            if list(size) != [
                math.floor(side * each) for side, each in zip(x.shape[2:], factors, strict=False)
            ]:
                raise RefusalError("its size does not follow from its scale factors. Give one or the other")
            size = None
        return _resized(x, size, factors, (mode, aligned, None, antialias))

    return resize


def _resized(x: Tensor, size: Any, factors: Any, options: tuple[Any, ...]) -> Tensor:
    if x.dtype is torch.uint8:  # PyTorch has a way of its own, on a CPU only
        return _resized(x.float(), size, factors, options).round().clamp(0, 255).to(torch.uint8)
    if x.ndim == 3:
        return _resized(x.unsqueeze(2), size and [1, *size], factors and [1.0, *factors], options).squeeze(2)
    if x.ndim == 5:
        return planes_then_depth(
            x,
            lambda planes: _resized(planes, size and size[1:], factors and factors[1:], options),
            lambda columns: _resized(
                columns, size and [size[0], columns.size(3)], factors and [factors[0], 1.0], options
            ),
        )
    return EAGER["interpolate"](x, size, factors, *options)


rule("upsample_nearest1d upsample_nearest2d upsample_nearest3d")(_resizer("nearest"))
rule("_upsample_nearest_exact1d _upsample_nearest_exact2d _upsample_nearest_exact3d")(
    _resizer("nearest-exact")
)
rule("upsample_linear1d upsample_bilinear2d upsample_trilinear3d")(_resizer("bilinear"))
rule("upsample_bicubic2d")(_resizer("bicubic"))
rule("_upsample_bilinear2d_aa")(_resizer("bilinear", antialias=True))
rule("_upsample_bicubic2d_aa")(_resizer("bicubic", antialias=True))


@rule("grid_sampler grid_sampler_2d")
def grid_sample(x: Tensor, grid: Tensor, mode: int, padding: int, aligned: bool) -> Tensor:
    if x.ndim == 5:
        raise RefusalError("only images are covered, and not volumes. Sample two planes, and blend them")
    if mode == _BICUBIC:
        return _sample_bicubic(x, grid, _PADDINGS[padding], aligned)
    return EAGER["grid_sample"](x, grid, _GRID_MODES[mode], _PADDINGS[padding], aligned)


@in_floats(2)
def _sample_bicubic(x: Tensor, grid: Tensor, padding: str, aligned: bool) -> Tensor:
    """The 16 terms are added from +0, row by row."""
    if x.ndim != 4 or grid.ndim != 4 or grid.size(3) != 2 or len(x) != len(grid):
        raise ValueError(
            f"it takes (N, C, H, W) and (N, H', W', 2), got {tuple(x.shape)} and {tuple(grid.shape)}"
        )
    height, width = x.shape[2:]
    columns, rows = (
        _cubic_taps(grid[..., at], side, padding, aligned) for at, side in enumerate((width, height))
    )
    pixels = torch.nn.functional.pad(x, (0, 1, 0, 1)).flatten(2)
    result = x.new_zeros(*x.shape[:2], *grid.shape[1:3])
    for (row, down), (column, across) in itertools.product(rows, columns):
        places = (row * (width + 1) + column).flatten(1)[:, None].expand(-1, x.size(1), -1)
        result += pixels.gather(2, places).view(result.shape) * (down * across)[:, None]
    return result


def _cubic_taps(coordinates: Tensor, side: int, padding: str, aligned: bool) -> list[tuple[Tensor, Tensor]]:
    """Four pixels and their weights. One past the last stands for a zero."""
    place = (coordinates + 1) * ((side - aligned) / 2) - (0 if aligned else 0.5)
    whole, taps = place.floor(), []
    for offset in range(-1, 3):
        pixel, distance = whole + offset, (place - whole - offset).abs()
        if padding == "reflection":
            period = max(2 * (side - aligned), 1)
            pixel = remainder(pixel, period)
            pixel = torch.where(pixel < side, pixel, period - (not aligned) - pixel)
        inside = clamp(pixel, 0, side - 1)
        index = cast(inside, torch.int64)
        near = (distance * 1.25 - 2.25) * (distance * distance) + 1
        far = (distance - 1) * -0.75 * ((distance - 2) * (distance - 2))
        taps.append(
            (
                index.masked_fill(inside != pixel, side) if padding == "zeros" else index,
                near if offset in (0, 1) else far,
            )
        )
    return taps


@rule("affine_grid_generator")
@in_floats(1)
def affine_grid(theta: Tensor, size: Sequence[int], aligned: bool) -> Tensor:
    def centres(side: int) -> Tensor:
        line = (
            linspace(-1, 1, side, dtype=theta.dtype, device=theta.device) if side > 1 else theta.new_zeros(1)
        )
        return line if aligned else divide(line * (side - 1), side)

    axes = torch.meshgrid([centres(side) for side in size[2:]], indexing="ij")
    points = torch.stack([*axes[::-1], torch.ones_like(axes[0])], -1)
    return matmul(points.flatten(0, -2), theta.mT).unflatten(1, size[2:])
