"""Resizing, and sampling at given places."""

import functools
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

from samebits.core.arrays import FLOATS, ArrayLike, ArrayT, Like
from samebits.core.operands import Operand, receive, tracks_gradient
from samebits.core.options import flag
from samebits.ops.layers.operands import deliver_layer, receive_like
from samebits.ops.layers.params import image_shape, pair
from samebits.ops.sampling import gradient
from samebits.ops.sampling.params import (
    check_grad,
    for_both_axes,
    grid_options,
    grid_params,
    interpolate_options,
    interpolate_params,
)
from samebits.runtime.backends import backends_of
from samebits.runtime.entry import (
    EAGER,
    differentiable,
    differentiable_layer,
    helper_operator,
    inner_layer,
    operator,
)

backend_for = backends_of("samebits.ops.sampling")


@operator
@differentiable_layer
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
        (N, C, H', W'), channels-last if the input is. PyTorch can differentiate it to any order.

    >>> interpolate([[[[0.0, 4.0]]]], (1, 4), mode="bilinear")
    array([[[[0., 1., 3., 4.]]]])
    """
    x = receive("input", input, FLOATS)
    sizes = for_both_axes("size", size), for_both_axes("scale_factor", scale_factor)
    if tracks_gradient((input,)):
        named = _named(*sizes, mode, align_corners, recompute_scale_factor, antialias)
        compute = functools.partial(EAGER["interpolate"], input, *named.values())
        return differentiable(gradient.INTERPOLATE, _OPS, compute, input=input, **named)
    options = interpolate_options(mode, align_corners, recompute_scale_factor, antialias)
    params = interpolate_params(x.data.shape, *sizes, options, x.dtype == "float64")
    return deliver_layer(backend_for((x,)).interpolate(x.data, params), (x,))


@operator
@differentiable_layer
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
        (N, C, H', W'), contiguous. PyTorch can differentiate it once, by `input` and by `grid`.

    >>> grid_sample([[[[2.0, 4.0]]]], [[[[0.0, 0], [1, 0], [9, 0]]]])
    array([[[[3., 2., 0.]]]])
    """
    x = receive("input", input, FLOATS)
    operands = x, receive_like("grid", grid, x)
    if tracks_gradient((input, grid)):
        arrays = {"input": _saved(input, x), "grid": _saved(grid, operands[1])}
        options = {"mode": mode, "padding_mode": padding_mode, "align_corners": align_corners}
        compute = functools.partial(EAGER["grid_sample"], input, grid, *options.values())
        return differentiable(gradient.GRID_SAMPLE, _OPS, compute, **arrays, **options)
    params = grid_params(
        x.data.shape, operands[1].data.shape, grid_options(mode, padding_mode, align_corners)
    )
    return deliver_layer(backend_for(operands).grid_sample(x.data, operands[1].data, params), operands)


@helper_operator
@differentiable_layer
def interpolate_backward(
    grad: Like[ArrayT],
    input_size: Sequence[int],
    size: int | Sequence[int] | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> ArrayT:
    """The gradient by an input of the height and width `input_size`. It is channels-last if `grad` is."""
    upstream = receive("grad", grad, FLOATS)
    sizes = for_both_axes("size", size), for_both_axes("scale_factor", scale_factor)
    if tracks_gradient((grad,)):
        named = _named(*sizes, mode, align_corners, recompute_scale_factor, antialias)
        compute = functools.partial(EAGER["interpolate_backward"], grad, input_size, *named.values())
        return differentiable(
            gradient.INTERPOLATE_BACKWARD, _OPS, compute, grad=grad, input_size=input_size, **named
        )
    options = interpolate_options(mode, align_corners, recompute_scale_factor, antialias)
    shape = *image_shape(upstream.data.shape)[:2], *pair("input_size", input_size)
    params = interpolate_params(shape, *sizes, options, upstream.dtype == "float64")
    check_grad(upstream.data.shape, params)
    return deliver_layer(backend_for((upstream,)).interpolate_backward(upstream.data, params), (upstream,))


@inner_layer
def grid_sample_backward(
    grad: Like[ArrayT],
    input: ArrayLike,
    grid: ArrayLike,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool | None = None,
    by_input: bool = True,
    by_grid: bool = True,
) -> tuple[ArrayT, ArrayT]:
    """The gradients by `input`, channels-last if that is, and by `grid`. One not asked for has no images."""
    x = receive("input", input, FLOATS)
    operands = x, receive_like("grid", grid, x), receive_like("grad", grad, x)
    params = grid_params(
        x.data.shape, operands[1].data.shape, grid_options(mode, padding_mode, align_corners)
    )
    check_grad(operands[2].data.shape, params)
    first, second = backend_for(operands).grid_sample_backward(
        operands[2].data,
        x.data,
        operands[1].data,
        params,
        flag("by_input", by_input),
        flag("by_grid", by_grid),
    )
    return deliver_layer(first, operands), deliver_layer(second, operands)


def _saved(value: ArrayLike, operand: Operand) -> Any:
    """Autograd notices a later write only to a tensor."""
    return value if operand.is_tensor else operand.data.copy()


def _named(*options: Any) -> dict[str, Any]:
    names = "size", "scale_factor", "mode", "align_corners", "recompute_scale_factor", "antialias"
    return dict(zip(names, options, strict=True))


_OPS = SimpleNamespace(
    interpolate=EAGER["interpolate"],
    interpolate_backward=interpolate_backward,
    grid_sample_backward=grid_sample_backward,
)
