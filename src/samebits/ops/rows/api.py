"""Softmax and the norms."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from samebits.core.arrays import FLOATS, ArrayLike, ArrayT, Like, type_name
from samebits.core.floats import is_16_bit, precision
from samebits.core.operands import Operand, receive
from samebits.core.options import flag, integer
from samebits.ops.layers.lines import along_axis
from samebits.ops.layers.operands import deliver_layer, receive_like
from samebits.ops.rows.params import Named, channel_params, epsilon, layer_norm_params, sizes_of
from samebits.runtime.backends import backends_of
from samebits.runtime.entry import layer

backend_for = backends_of("samebits.ops.rows")


@layer
def softmax(input: Like[ArrayT], dim: int, *, dtype: Any = None) -> ArrayT:
    """`exp(x - max)` along `dim`, times the inverse of its [row sum](contract.md#rows).

    A row that has a NaN or +inf, or only -inf, gives NaNs, as in PyTorch.

    Args:
        input: floats of any shape.
        dim: the axis, from the end if negative.
        dtype: the result's type, to which the input is widened first. It is a name, or a NumPy or PyTorch
            type.

    >>> softmax([0.0, 0.0, float("-inf")], 0)
    array([0.5, 0.5, 0. ])
    """
    x = receive("input", input, FLOATS)
    params = along_axis(x.data.shape, dim if type(dim) is int else integer("dim", dim))
    if dtype is not None:
        _widen(x, dtype)
    return deliver_layer(backend_for((x,)).softmax(x.data, params), (x,))


@layer
def layer_norm(
    input: Like[ArrayT],
    normalized_shape: int | Sequence[int],
    weight: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    eps: float = 1e-5,
) -> ArrayT:
    """Give each row over the last axes a mean of 0 and a variance of 1, then scale and shift it.

    Args:
        input: (..., *normalized_shape).
        normalized_shape: the sizes of the axes that make a row.
        weight, bias: of that shape, and of the input's type. Beside 16-bit input they may be float32.
        eps: added to the variance. Not negative.

    >>> layer_norm([1.0, 5.0], 2, eps=0)
    array([-1.,  1.])
    """
    operands, arrays, shapes = _receive(input, (("weight", weight), ("bias", bias)))
    eps = eps if type(eps) is float else epsilon(eps)
    params = layer_norm_params(arrays[0].shape, sizes_of(normalized_shape), eps, shapes)
    return deliver_layer(backend_for(operands).layer_norm(*arrays, params), operands)


@layer
def group_norm(
    input: Like[ArrayT],
    num_groups: int,
    weight: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    eps: float = 1e-5,
) -> ArrayT:
    """`batch_norm` with the mean and the variance that each group of channels has in its own image.

    Args:
        input: (N, C, ...).
        num_groups: divides C.
        weight, bias: (C,), of the input's type. Beside 16-bit input they may be float32.
        eps: added to the variance. Not negative.

    Returns:
        An array like the input, and channels-last if that is.

    >>> group_norm([[[1.0, 5], [0, 2]]], 2, eps=0)
    array([[[-1.,  1.],
            [-1.,  1.]]])
    """
    operands, (x, *affine), shapes = _receive(input, (("weight", weight), ("bias", bias)))
    eps = eps if type(eps) is float else epsilon(eps)
    params = channel_params(x.shape, integer("num_groups", num_groups), eps, shapes)
    return deliver_layer(backend_for(operands).normalize_channels(x, None, None, *affine, params), operands)


@layer
def batch_norm(
    input: Like[ArrayT],
    running_mean: ArrayLike,
    running_var: ArrayLike,
    weight: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    training: bool = False,
    momentum: float | None = 0.1,
    eps: float = 1e-5,
) -> ArrayT:
    """`(input - running_mean) / sqrt(running_var + eps) * weight + bias` in each channel, for inference.

    Args:
        input: (N, C, ...).
        running_mean, running_var, weight, bias: (C,), of the input's type. Beside 16-bit input they may be
            float32.
        training: must be False.
        momentum: has no effect in inference.
        eps: added to the variance. Not negative.

    Returns:
        An array like the input, and channels-last if that is.

    >>> batch_norm([[3.0], [7.0]], [1.0], [4.0], eps=0)
    array([[1.],
           [3.]])
    """
    if flag("training", training) or running_mean is None or running_var is None:
        raise ValueError("batch_norm is for inference: training must be False, and both statistics given")
    others = ("running_mean", running_mean), ("running_var", running_var), ("weight", weight), ("bias", bias)
    operands, arrays, shapes = _receive(input, others)
    params = channel_params(arrays[0].shape, None, eps if type(eps) is float else epsilon(eps), shapes)
    return deliver_layer(backend_for(operands).normalize_channels(*arrays, params), operands)


def _receive(input: Any, others: tuple[tuple[str, Any], ...]) -> tuple[tuple[Operand, ...], list[Any], Named]:
    """Those that were given; the data of each, or None; and the shapes of `others`."""
    x = receive("input", input, FLOATS)
    operands, arrays, shapes = [x], [x.data], []
    for name, value in others:
        data = None
        if value is not None:
            operand = receive(name, value, FLOATS)
            if operand.dtype != x.dtype and not (operand.dtype == "float32" and is_16_bit(x.dtype)):
                receive_like(name, value, x)
            operands.append(operand)
            data = operand.data
        arrays.append(data)
        shapes.append((name, None if data is None else data.shape))
    return tuple(operands), arrays, tuple(shapes)


def _widen(x: Operand, dtype: Any) -> None:
    name = type_name(np.dtype(dtype) if isinstance(dtype, type) else dtype)
    if name == x.dtype:
        return
    if name not in ("float32", "float64") or precision(name) < precision(x.dtype):
        raise TypeError(f"dtype must be a float type that holds every {x.dtype}, got {name}")
    if x.gpu is None:
        x.data = x.data.astype(name)
    else:
        x.data = x.data.float() if name == "float32" else x.data.double()
    x.dtype = name
