"""Resizing, and sampling at given places."""

from collections.abc import Sequence

from samebits.core.arrays import FLOATS, ArrayLike, ArrayT, Like
from samebits.core.operands import receive
from samebits.ops.layers.operands import deliver_layer, receive_like
from samebits.ops.sampling.params import (
    for_both_axes,
    grid_options,
    grid_params,
    interpolate_options,
    interpolate_params,
)
from samebits.runtime.backends import backends_of
from samebits.runtime.entry import layer

backend_for = backends_of("samebits.ops.sampling")


@layer
def interpolate(
    input: Like[ArrayT],
    size: int | Sequence[int] | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> ArrayT:
    """Resize images, reading the pixels that `torch.nn.functional.interpolate` reads on a CPU.

    Args:
        input: (N, C, H, W).
        size: the new height and width, or one integer for both.
        scale_factor: in place of `size`, which is then the old one times this, rounded down.
        mode: "nearest", "nearest-exact", "bilinear" or "bicubic".
        align_corners: the centres of the corner pixels stay in place, and not their outer edges. Not for the
            nearest modes.
        recompute_scale_factor: take the scale from the rounded size.
        antialias: when shrinking, widen the filter as Pillow does. Not for the nearest modes.

    Returns:
        (N, C, H', W'), channels-last if the input is.

    >>> interpolate([[[[0.0, 4.0]]]], (1, 4), mode="bilinear")
    array([[[[0., 1., 3., 4.]]]])
    """
    x = receive("input", input, FLOATS)
    options = interpolate_options(mode, align_corners, recompute_scale_factor, antialias)
    sizes = for_both_axes("size", size), for_both_axes("scale_factor", scale_factor)
    params = interpolate_params(x.data.shape, *sizes, options, x.dtype == "float64")
    return deliver_layer(backend_for((x,)).interpolate(x.data, params), (x,))


@layer
def grid_sample(
    input: Like[ArrayT],
    grid: ArrayLike,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool | None = None,
) -> ArrayT:
    """Read images at the places in `grid`, as `torch.nn.functional.grid_sample` does.

    A place with a NaN gives NaN, and so does an infinite one that is reflected.

    Args:
        input: (N, C, H, W).
        grid: (N, H', W', 2), of the input's type: x and y, from -1 to 1 across the image.
        mode: "bilinear" or "nearest".
        padding_mode: what lies outside the image: "zeros", "border" or "reflection".
        align_corners: -1 and 1 are the centres of the corner pixels, and not their outer edges.

    Returns:
        (N, C, H', W'), contiguous.

    >>> grid_sample([[[[2.0, 4.0]]]], [[[[0.0, 0], [1, 0], [9, 0]]]])
    array([[[[3., 2., 0.]]]])
    """
    x = receive("input", input, FLOATS)
    operands = x, receive_like("grid", grid, x)
    params = grid_params(
        x.data.shape, operands[1].data.shape, grid_options(mode, padding_mode, align_corners)
    )
    return deliver_layer(backend_for(operands).grid_sample(x.data, operands[1].data, params), operands)
