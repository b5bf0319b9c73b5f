"""The gradients of sampling: the operator that each library's backward pass calls."""

from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch.nn.functional as F

from benchmarks.case import LayerCase
from benchmarks.layer_inputs import Shape, normal
from samebits.ops.sampling.api import grid_sample_backward, interpolate_backward
from samebits.ops.sampling.params import PADDING_MODES

GOALS = {"cuda": (1.0, 1.2), "cpu": (1.0, 1.2)}
_ATEN = torch.ops.aten
_LEVELS = (100, 136), (50, 68), (25, 34), (13, 17)  # of Deformable DETR, at 800 x 1,088


def _anywhere(device: str, images: int, queries: int) -> torch.Tensor:
    """Each query has four points around a place of its own."""
    return (
        2 * torch.rand(images, queries, 1, 2, device=device) - 1 + 0.1 * normal(device, images, queries, 4, 2)
    )


def _around_pixels(device: str, images: int, sides: Shape) -> torch.Tensor:
    """Each pixel of each level is a query, with four points a few pixels from it."""
    own = [F.affine_grid(torch.eye(2, 3)[None], [1, 1, *level], False).view(-1, 1, 2) for level in _LEVELS]
    centres = torch.cat(own).to(device)
    return centres + normal(device, images, len(centres), 4, 2) * 4 / centres.new_tensor(sides[::-1])


def _piled(device: str, images: int, queries: int) -> torch.Tensor:
    return torch.full((images, queries, 4, 2), 0.123, device=device)


def _warp(device: str, images: int, sides: Shape) -> torch.Tensor:
    theta = torch.eye(2, 3, device=device) + 0.1 * normal(device, images, 2, 3)
    return F.affine_grid(theta, [images, 1, *sides], False)


def _words(shape: Shape, *details: str) -> str:
    return ", ".join(filter(None, [" x ".join(f"{size:,}" for size in shape), *details]))


def _sampling(
    detail: str,
    shape: Shape,
    grid: Callable[..., Any],
    size: Any,
    padding: str = "zeros",
    by_input: bool = True,
) -> LayerCase:
    def inputs(device: str) -> tuple[torch.Tensor, ...]:
        places = grid(device, shape[0], size)
        return normal(device, *shape[:2], *places.shape[1:3]), normal(device, *shape), places

    def ours(*arrays: torch.Tensor) -> Any:
        return grid_sample_backward(*arrays, "bilinear", padding, False, by_input, True)[not by_input]

    def peer(*arrays: torch.Tensor) -> Any:
        return _ATEN.grid_sampler_2d_backward.default(*arrays, *options)[not by_input]

    options = 0, PADDING_MODES.index(padding), False, (by_input, True)
    return LayerCase("grid_sample_backward", _words(shape, detail), inputs, ours, peer, GOALS)


def _resizing(
    shape: Shape, size: Shape, mode: str, antialias: bool = False, packed: bool = False
) -> LayerCase:
    def inputs(device: str) -> tuple[torch.Tensor, ...]:
        grad = normal(device, *shape[:2], *size)
        return (grad.contiguous(memory_format=torch.channels_last) if packed else grad,)

    name = f"_upsample_{mode}2d_aa_backward" if antialias else f"upsample_{mode}2d_backward"
    peer, options = getattr(_ATEN, name).default, [False] * (mode != "nearest")
    return LayerCase(
        "interpolate_backward",
        _words(shape, f"to {size[0]} x {size[1]}", mode, "antialiased" * antialias, "channels-last" * packed),
        inputs,
        lambda grad: interpolate_backward(grad, shape[2:], size, None, mode, None, None, antialias),
        lambda grad: peer(grad, size, shape, *options),
        GOALS,
    )


def rows() -> Iterator[LayerCase]:
    for images, side in (64, 80), (64, 40), (64, 20), (16, 40):
        yield _sampling("500 x 4 places, as in RT-DETR", (images, 32, side, side), _anywhere, 500)
    for sides in _LEVELS[0], _LEVELS[1], _LEVELS[3]:
        yield _sampling("18,071 x 4 places, as in Deformable DETR", (16, 32, *sides), _around_pixels, sides)
    yield _sampling("18,071 x 4 places, all the same", (16, 32, 50, 68), _piled, 18_071)
    yield _sampling("an affine warp", (8, 64, 128, 128), _warp, (128, 128))
    photos = (8, 3, 512, 512), _warp, (512, 512)
    yield _sampling("an affine warp", *photos)
    yield _sampling("an affine warp, border", *photos, "border")
    yield _sampling("an affine warp, by the grid alone", *photos, by_input=False)

    yield _resizing((8, 256, 40, 40), (80, 80), "nearest")
    yield _resizing((2, 256, 100, 136), (200, 272), "nearest")
    yield _resizing((8, 256, 50, 68), (100, 136), "nearest", packed=True)
    for packed in False, True:
        yield _resizing((8, 256, 50, 68), (100, 136), "bilinear", packed=packed)
    yield _resizing((8, 21, 64, 64), (512, 512), "bilinear")
    yield _resizing((1, 768, 32, 54), (50, 66), "bicubic")
    yield _resizing((8, 3, 800, 1066), (224, 224), "bilinear", antialias=True)
