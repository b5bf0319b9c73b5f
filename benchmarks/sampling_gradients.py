"""The backward passes of sampling, each as a call of `torch.autograd.grad` on a graph that is kept."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch.nn.functional as F

from benchmarks.case import LayerCase
from benchmarks.layer_inputs import LAYOUTS, Calls, Shape, normal, with_options
from samebits import nn

GOALS = {"cuda": (1.0, 1.2), "cpu": (1.0, 1.2)}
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


def _row(
    operator: str,
    detail: str,
    calls: Calls,
    shape: Shape,
    *grids: Callable[[str], Any],
    layout: str = "contiguous",
) -> LayerCase:
    @torch.enable_grad()
    def inputs(device: str) -> tuple[Any, ...]:
        image = normal(device, *shape).contiguous(memory_format=LAYOUTS[layout])
        sources = [each.requires_grad_() for each in (image, *(grid(device) for grid in grids))]
        results = [call(*sources) for call in calls]
        return results, sources, torch.randn_like(results[0])

    def backward(whose: int, results: Any, sources: Any, grad: torch.Tensor) -> Any:
        return torch.autograd.grad(results[whose], sources, grad, retain_graph=True)

    words = [" x ".join(f"{size:,}" for size in shape), detail, layout * (layout != "contiguous")]
    both = functools.partial(backward, 0), functools.partial(backward, 1)
    return LayerCase(f"{operator}_backward", ", ".join(filter(None, words)), inputs, *both, GOALS)


def rows() -> Iterator[LayerCase]:
    def sampling(detail: str, shape: Shape, grid: Callable[..., Any], size: Any, **options: Any) -> LayerCase:
        calls = with_options((nn.grid_sample, F.grid_sample), align_corners=False, **options)
        return _row("grid_sample", detail, calls, shape, lambda device: grid(device, shape[0], size))

    for images, side in (64, 80), (64, 40), (64, 20), (16, 40):
        yield sampling("500 x 4 places, as in RT-DETR", (images, 32, side, side), _anywhere, 500)
    for sides in _LEVELS[0], _LEVELS[1], _LEVELS[3]:
        yield sampling("18,071 x 4 places, as in Deformable DETR", (16, 32, *sides), _around_pixels, sides)
    yield sampling("18,071 x 4 places, all the same", (16, 32, 50, 68), _piled, 18_071)
    yield sampling("an affine warp", (8, 64, 128, 128), _warp, (128, 128))
    yield sampling("an affine warp", (8, 3, 512, 512), _warp, (512, 512))
    yield sampling("an affine warp, border", (8, 3, 512, 512), _warp, (512, 512), padding_mode="border")

    for shape, size, mode, antialias, layout in [
        ((8, 256, 40, 40), (80, 80), "nearest", False, "contiguous"),
        ((2, 256, 100, 136), (200, 272), "nearest", False, "contiguous"),
        ((8, 256, 50, 68), (100, 136), "nearest", False, "channels-last"),
        ((8, 256, 50, 68), (100, 136), "bilinear", False, "contiguous"),
        ((8, 256, 50, 68), (100, 136), "bilinear", False, "channels-last"),
        ((8, 21, 64, 64), (512, 512), "bilinear", False, "contiguous"),
        ((1, 768, 32, 54), (50, 66), "bicubic", False, "contiguous"),
        ((8, 3, 800, 1066), (224, 224), "bilinear", True, "contiguous"),
    ]:
        calls = with_options((nn.interpolate, F.interpolate), size, mode=mode, antialias=antialias)
        detail = f"to {size[0]} x {size[1]}, {mode}" + ", antialiased" * antialias
        yield _row("interpolate", detail, calls, shape, layout=layout)
