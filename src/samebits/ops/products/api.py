"""Convolutions, matrix products and attention, all by one rule."""

from collections.abc import Sequence
from typing import Any

from samebits.core.arrays import FLOATS, ArrayLike, ArrayT, Like
from samebits.core.operands import Operand, receive
from samebits.core.options import finite_number, flag, integer, real_number
from samebits.ops.layers.operands import deliver_layer, receive_like
from samebits.ops.layers.params import Pair, Shape, pair
from samebits.ops.products.attention import attention, rows_of
from samebits.ops.products.params import ProductParams, convolution, linear_map, matrix_product
from samebits.runtime.backends import backends_of
from samebits.runtime.entry import layer

backend_for = backends_of("samebits.ops.products")

_MASK_TYPES = FLOATS | {"bool"}


@layer
def conv2d(
    input: Like[ArrayT],
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    stride: int | Sequence[int] = 1,
    padding: int | Sequence[int] | str = 0,
    dilation: int | Sequence[int] = 1,
    groups: int = 1,
) -> ArrayT:
    """Convolve images, as `torch.nn.functional.conv2d` does.

    An output's terms run over kernel row, kernel column and channel, and are summed by the rule of
    [products](contract.md#products). Padding is zeros that take part, so an infinite weight gives NaN there.

    Args:
        input: (N, C, H, W) or (C, H, W).
        weight: (F, C / groups, kH, kW), of the input's type.
        bias: (F,), of the input's type.
        stride, dilation: one integer, or one for the height and one for the width.
        padding: likewise, or "valid", or at a stride of 1 "same".
        groups: how many separate convolutions share out the channels. C gives a depthwise one.

    Returns:
        (N, F, H', W') or (F, H', W'), channels-last if the input is.

    >>> conv2d([[[1.0, 2, 3], [4, 5, 6]]], [[[[1.0, -1], [0, 2]]]], [0.5])
    array([[[ 9.5, 11.5]]])
    """
    around = padding if isinstance(padding, str) else pair("padding", padding)
    return _convolve(input, weight, bias, stride, around, dilation, groups, None)


@layer
def conv_transpose2d(
    input: Like[ArrayT],
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    stride: int | Sequence[int] = 1,
    padding: int | Sequence[int] = 0,
    output_padding: int | Sequence[int] = 0,
    groups: int = 1,
    dilation: int | Sequence[int] = 1,
) -> ArrayT:
    """The transposed convolution, as `torch.nn.functional.conv_transpose2d` computes it.

    An output's terms are in the order of `conv2d`, without the taps that fall between the input's pixels.

    Args:
        input: (N, C, H, W) or (C, H, W).
        weight: (C, F / groups, kH, kW), of the input's type.
        bias: (F,), of the input's type.
        stride, padding, output_padding, dilation: one integer, or one for the height and one for the width.
            The two strides multiply to at most 4,096.
        groups: how many separate convolutions share out the channels.

    Returns:
        (N, F, H', W') or (F, H', W'), channels-last if the input is.

    >>> conv_transpose2d([[[1.0, 2]]], [[[[1.0, 10]]]], stride=2)
    array([[[ 1., 10.,  2., 20.]]])
    """
    around, extra = pair("padding", padding), pair("output_padding", output_padding)
    return _convolve(input, weight, bias, stride, around, dilation, groups, extra)


@layer
def linear(input: Like[ArrayT], weight: ArrayLike, bias: ArrayLike | None = None) -> ArrayT:
    """`input @ weight.T + bias`, with the bytes of `matmul` followed by that sum.

    Args:
        input: (..., K).
        weight: (F, K) or (K,), of the input's type.
        bias: (F,), of the input's type. For 16-bit floats it is added before the one rounding.

    Returns:
        (..., F) or (...).

    >>> linear([1.0, 2], [[3.0, 4], [5, 6]], [0.5, 0])
    array([11.5, 17. ])
    """
    operands, bias_shape = _receive(input, weight, bias)
    return _multiply(operands, linear_map(operands[0].data.shape, operands[1].data.shape, bias_shape))


@layer
def matmul(input: Like[ArrayT], other: ArrayLike) -> ArrayT:
    """The matrix product, with the broadcasting and the rules for vectors of `torch.matmul`.

    Each output is summed by the rule of [products](contract.md#products), so a row's result does not depend
    on the other rows, or on how many there are.

    Args:
        input: (..., M, K) or (K,).
        other: (..., K, N) or (K,), of the input's type.

    >>> matmul([[1.0, 2], [3, 4]], [10.0, 1])
    array([12., 34.])
    """
    first = receive("input", input, FLOATS)
    second = receive_like("other", other, first)
    return _multiply((first, second), matrix_product(first.data.shape, second.data.shape))


@layer
def scaled_dot_product_attention(
    query: Like[ArrayT],
    key: ArrayLike,
    value: ArrayLike,
    attn_mask: ArrayLike | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> ArrayT:
    """`matmul(softmax(matmul(query, key.mT) * scale + mask, -1), value)`, with the bytes of those steps.

    A query whose scores are all -inf gives zeros, as in PyTorch. 16-bit floats are rounded only at the end.

    Args:
        query: (..., L, E).
        key, value: (..., S, E) and (..., S, V), of the query's type. The leading dimensions broadcast.
        attn_mask: broadcasts to (..., L, S). Floats of the query's type or float32 are added to the scores.
            Of booleans, True adds 0 and False -inf.
        dropout_p: must be 0.
        is_causal: query i sees the keys up to i. Not together with a mask.
        scale: by default 1 / sqrt(E).
        enable_gqa: each head of the keys and values, along axis -3, serves several of the query's.

    Returns:
        (..., L, V).

    >>> scaled_dot_product_attention([[0.0], [0]], [[1.0], [2]], [[10.0], [20]], is_causal=True)
    array([[10.],
           [15.]])
    """
    first = receive("query", query, FLOATS)
    operands, mask = (first, receive_like("key", key, first), receive_like("value", value, first)), None
    queries, keys, values = (operand.data for operand in operands)
    if attn_mask is not None:
        given = receive("attn_mask", attn_mask, _MASK_TYPES)
        if given.dtype not in ("bool", "float32", first.dtype):
            raise TypeError(
                f"attn_mask must hold bool, float32 or the query's {first.dtype}, got {given.dtype}"
            )
        operands, mask = (*operands, given), given.data  # type: ignore[assignment]
    if real_number("dropout_p", dropout_p) != 0:
        raise ValueError(f"dropout_p must be 0, since random numbers differ between devices, got {dropout_p}")
    parts, repeats = attention(
        (queries.shape, keys.shape, values.shape),
        None if mask is None else mask.shape,
        flag("is_causal", is_causal),
        None if scale is None else finite_number("scale", scale) + 0.0,
        flag("enable_gqa", enable_gqa),
        "cpu" if first.gpu is None else "cuda",
    )
    backend = backend_for(operands)
    if repeats != (1, 1):
        keys, values = map(backend.repeat_heads, (keys, values), repeats)
    results = [
        backend.attend(rows_of(queries, part), keys, values, rows_of(mask, part), part) for part in parts
    ]
    return deliver_layer(results[0] if len(results) == 1 else backend.concatenate(results, -2), operands)


def _receive(input: Any, weight: Any, bias: Any) -> tuple[tuple[Operand, ...], Shape | None]:
    """Also the shape of the bias."""
    x = receive("input", input, FLOATS)
    w = receive_like("weight", weight, x)
    if bias is None:
        return (x, w), None
    added = receive_like("bias", bias, x)
    return (x, w, added), added.data.shape


def _convolve(
    input: Any,
    weight: Any,
    bias: Any,
    stride: Any,
    padding: Pair | str,
    dilation: Any,
    groups: Any,
    output_padding: Pair | None,
) -> Any:
    operands, bias_shape = _receive(input, weight, bias)
    x, w = operands[:2]
    if is_alone := x.data.ndim == 3:
        x.data = x.data[None]
    params = convolution(
        x.data.shape,
        w.data.shape,
        bias_shape,
        pair("stride", stride),
        padding,
        pair("dilation", dilation),
        groups if type(groups) is int else integer("groups", groups),
        output_padding,
    )
    result = _multiply(operands, params)
    return result[0] if is_alone else result


def _multiply(operands: tuple[Operand, ...], params: ProductParams) -> Any:
    bias = operands[2].data if len(operands) == 3 else None
    result = backend_for(operands).multiply(operands[0].data, operands[1].data, bias, params)
    return deliver_layer(result, operands)
