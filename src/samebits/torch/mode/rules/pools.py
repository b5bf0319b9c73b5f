"""Pools. A line is an image with one row, and a volume is pooled plane by plane, and then in depth."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from samebits.ops.pools import api as layers
from samebits.torch.mode.refusals import RefusalError
from samebits.torch.mode.rules.operands import only_floats, per_axis, widened
from samebits.torch.mode.rules.table import rule

Sizes = Sequence[int]
Picked = tuple[Tensor, Tensor]
Change = Callable[[Tensor], Tensor]


def planes_then_depth(x: Tensor, across: Change, along_depth: Change) -> Tensor:
    """Both take images. For the second, depth runs down the rows."""
    volumes = widened(only_floats(x)).flatten(0, -4)
    planes = across(volumes.flatten(0, 1)[None])[0].unflatten(0, volumes.shape[:2])
    result = along_depth(planes.flatten(2)[None])[0].unflatten(2, planes.shape[2:])
    return result.reshape(*x.shape[:-3], *result.shape[1:]).to(x.dtype)


def _on_images(layer: Callable[..., Any], x: Tensor, *options: Any) -> Any:
    if x.ndim != 3:
        return layer(only_floats(x), *options)
    result = layer(only_floats(x)[None], *options)
    return tuple(each[0] for each in result) if isinstance(result, tuple) else result[0]


@rule("avg_pool2d")
def avg_pool2d(x: Tensor, kernel: Sizes, stride: Sizes = (), padding: Sizes = (0,), *options: Any) -> Tensor:
    window = [per_axis(each, 2) for each in (kernel, stride or kernel, padding)]
    return _on_images(layers.avg_pool2d, x, *window, *options)


@rule("avg_pool1d")
def avg_pool1d(x: Tensor, kernel: Sizes, stride: Sizes = (), padding: Sizes = (0,), *options: Any) -> Tensor:
    return avg_pool2d(
        x.unsqueeze(-2), [1, *kernel], [1, *(stride or kernel)], [0, *padding], *options
    ).squeeze(-2)


@rule("avg_pool3d")
def avg_pool3d(
    x: Tensor,
    kernel: Sizes,
    stride: Sizes = (),
    padding: Sizes = (0,),
    ceil_mode: bool = False,
    counts_padding: bool = True,
    divisor: int | None = None,
) -> Tensor:
    window, options = (
        [per_axis(each, 3) for each in (kernel, stride or kernel, padding)],
        (ceil_mode, counts_padding),
    )
    in_depth = [[each[0], unit] for each, unit in zip(window, (1, 1, 0), strict=True)]
    return planes_then_depth(
        x,
        lambda planes: avg_pool2d(planes, *(each[1:] for each in window), *options, divisor and 1),
        lambda columns: avg_pool2d(columns, *in_depth, *options, divisor),
    )


@rule("adaptive_avg_pool2d _adaptive_avg_pool2d")
def adaptive_avg_pool2d(x: Tensor, size: Sizes) -> Tensor:
    return _on_images(layers.adaptive_avg_pool2d, x, size)


@rule("adaptive_avg_pool1d")
def adaptive_avg_pool1d(x: Tensor, size: Sizes) -> Tensor:
    return adaptive_avg_pool2d(x.unsqueeze(-2), [1, *size]).squeeze(-2)


@rule("adaptive_avg_pool3d _adaptive_avg_pool3d")
def adaptive_avg_pool3d(x: Tensor, size: Sizes) -> Tensor:
    return planes_then_depth(
        x,
        lambda planes: adaptive_avg_pool2d(planes, size[1:]),
        lambda columns: adaptive_avg_pool2d(columns, [size[0], columns.size(-1)]),
    )


def _greatest(x: Tensor, windows: list[list[list[int]]]) -> Picked:
    """The value that ranks first in each window, and its place. `windows` has the taps along each axis."""
    sides = x.shape[-len(windows) :]
    places = torch.arange(math.prod(sides), device=x.device).view(sides).expand(x.shape)
    for axis, along_axis in reversed(list(enumerate(windows, x.ndim - len(windows)))):
        if not all(along_axis):
            raise RefusalError(
                "a window holds only padding, and so has no index. Use less padding or dilation"
            )
        longest = max(map(len, along_axis), default=1)
        taps = torch.tensor(
            [each + each[-1:] * (longest - len(each)) for each in along_axis], dtype=torch.int64
        )
        index = (slice(None),) * axis + (taps.view(-1, longest).to(x.device),)
        x, chosen = x[index].max(axis + 1)
        places = places[index].gather(axis + 1, chosen.unsqueeze(axis + 1)).squeeze(axis + 1)
    return x, places


def _define_max_pools(rank: int) -> None:
    native = getattr(torch, f"max_pool{rank}d")

    @rule(f"max_pool{rank}d_with_indices")
    def with_indices(
        x: Tensor,
        kernel: Sizes,
        stride: Sizes = (),
        padding: Sizes = (0,),
        dilation: Sizes = (1,),
        ceil_mode: bool = False,
    ) -> Picked:
        """PyTorch's own takes the last of several NaNs."""
        window = [per_axis(each, rank) for each in (kernel, stride or kernel, padding, dilation)]
        outputs = native(torch.empty(x.shape, device="meta"), *window, ceil_mode).shape[-rank:]
        return _greatest(x, list(map(_taps, x.shape[-rank:], outputs, *window)))

    @rule(f"max_pool{rank}d")
    def values(x: Tensor, *options: Any) -> Tensor:
        """On images, every device takes the first of equals."""
        return native(x, *options) if rank == 2 and x.is_floating_point() else with_indices(x, *options)[0]

    @rule(f"adaptive_max_pool{rank}d")
    def adaptive(x: Tensor, size: Sizes) -> Picked:
        if rank == 2:
            return _on_images(layers.adaptive_max_pool2d, x, size)
        return _greatest(x, list(map(_adaptive_taps, x.shape[-rank:], size)))


def _taps(side: int, outputs: int, kernel: int, stride: int, padding: int, dilation: int) -> list[list[int]]:
    starts = range(-padding, outputs * stride - padding, stride)
    return [
        [at for at in range(start, start + kernel * dilation, dilation) if 0 <= at < side] for start in starts
    ]


def _adaptive_taps(side: int, outputs: int) -> list[list[int]]:
    return [
        list(range(place * side // outputs, -(-(place + 1) * side // outputs))) for place in range(outputs)
    ]


for _rank in 1, 2, 3:
    _define_max_pools(_rank)
