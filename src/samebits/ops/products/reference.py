"""Products by the book."""

import itertools
import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from samebits.ops.layers.reference import finished, fma, widened
from samebits.ops.rows.reference import softmax

PIECE = 128


@np.errstate(all="ignore")
def summed(terms: Iterable[tuple[np.ndarray, np.ndarray]], zeros: np.ndarray) -> np.ndarray:
    total, terms = zeros, iter(terms)
    while piece := list(itertools.islice(terms, PIECE)):
        chain = zeros
        for x, w in piece:
            chain = fma(x, w, chain)
        total = total + chain
    return total


def matmul(input: np.ndarray, other: np.ndarray) -> np.ndarray:
    x, w = np.atleast_2d(widened(input)), widened(other[:, None] if other.ndim == 1 else other)
    terms = ((x[..., :, k : k + 1], w[..., k : k + 1, :]) for k in range(x.shape[-1]))
    total = summed(terms, np.zeros_like(x) @ np.zeros_like(w))
    return finished(total, input.dtype).reshape(np.shape(np.zeros_like(input) @ np.zeros_like(other)))


def linear(input: np.ndarray, weight: np.ndarray, bias: np.ndarray | None = None) -> np.ndarray:
    total = matmul(widened(input), widened(weight).T)
    return _biased(total, bias, weight.shape[:-1], input.dtype)


@np.errstate(all="ignore")
def scaled_dot_product_attention(
    query: np.ndarray,
    key: np.ndarray,
    value: np.ndarray,
    attn_mask: np.ndarray | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> np.ndarray:
    if enable_gqa:
        key, value = (each.repeat(query.shape[-3] // each.shape[-3], -3) for each in (key, value))
    scores = matmul(widened(query), widened(key).swapaxes(-1, -2))
    scores *= 1 / math.sqrt(max(query.shape[-1], 1)) if scale is None else scale
    mask = np.tril(np.ones(scores.shape[-2:], bool)) if is_causal else attn_mask
    if mask is not None:
        scores += np.where(mask, 0, -np.inf) if mask.dtype == bool else mask
    weights = np.where(np.isneginf(scores).all(-1, keepdims=True), 0, softmax(scores, -1))
    return finished(matmul(weights, widened(value)), query.dtype)


def conv2d(
    input: np.ndarray,
    weight: np.ndarray,
    bias: np.ndarray | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> np.ndarray:
    if input.ndim == 3:
        return conv2d(input[None], weight, bias, stride, padding, dilation, groups)[0]
    stride, dilation, kernel = np.broadcast_to(stride, 2), np.broadcast_to(dilation, 2), weight.shape[2:]
    reach = dilation * np.subtract(kernel, 1)
    added = reach * (padding == "same") if isinstance(padding, str) else 2 * np.broadcast_to(padding, 2)
    sides = (input.shape[2:] + added - reach - 1) // stride + 1
    rows, columns = (
        {tap: np.arange(side) * step - pad // 2 + tap * gap for tap in range(taps)}
        for side, step, pad, gap, taps in zip(sides, stride, added, dilation, kernel, strict=True)
    )
    total = _convolved(input, weight.reshape(groups, -1, *weight.shape[1:]), rows, columns, tuple(sides))
    return _biased(total, bias, (-1, 1, 1), input.dtype)


def conv_transpose2d(
    input: np.ndarray,
    weight: np.ndarray,
    bias: np.ndarray | None = None,
    stride: Any = 1,
    padding: Any = 0,
    output_padding: Any = 0,
    groups: int = 1,
    dilation: Any = 1,
) -> np.ndarray:
    if input.ndim == 3:
        return conv_transpose2d(input[None], weight, bias, stride, padding, output_padding, groups, dilation)[
            0
        ]
    stride, padding, dilation = (np.broadcast_to(each, 2) for each in (stride, padding, dilation))
    sides = np.subtract(input.shape[2:], 1) * stride - 2 * padding + 1 + output_padding
    sides += dilation * np.subtract(weight.shape[2:], 1)
    filters = weight.reshape(groups, -1, *weight.shape[1:]).swapaxes(1, 2)
    total = widened(np.zeros((len(input), groups * weight.shape[1], *sides), input.dtype))
    for phase in np.ndindex(*stride):
        rows, columns = (
            {
                tap: (np.arange(phase[axis], sides[axis], step) + padding[axis] - tap * dilation[axis])
                // step
                for tap in range(weight.shape[2 + axis])
                if (phase[axis] + padding[axis] - tap * dilation[axis]) % step == 0
            }
            for axis, step in enumerate(stride)
        )
        outputs = total[:, :, phase[0] :: stride[0], phase[1] :: stride[1]]
        outputs[...] = _convolved(input, filters, rows, columns, outputs.shape[2:])
    return _biased(total, bias, (-1, 1, 1), input.dtype)


def _convolved(
    input: np.ndarray,
    weight: np.ndarray,
    rows: dict[int, np.ndarray],
    columns: dict[int, np.ndarray],
    sides: tuple[int, ...],
) -> np.ndarray:
    """`weight` is (groups, filters, channels, taps, taps). Each tap has the pixel that each output reads."""
    (images, _, height, width), (groups, filters, channels) = input.shape, weight.shape[:3]
    x = widened(input).reshape(images, groups, 1, channels, height, width)
    x, w = np.pad(x, [(0, 0)] * 4 + [(1, 1)] * 2), widened(weight)[..., None, None]
    terms = (
        (
            x[:, :, :, channel, 1 + ys.clip(-1, height)[:, None], 1 + xs.clip(-1, width)],
            w[:, :, channel, i, j],
        )
        for i, ys in rows.items()
        for j, xs in columns.items()
        for channel in range(channels)
    )
    total = summed(terms, np.zeros((images, groups, filters, *sides), x.dtype))
    return total.reshape(images, groups * filters, *sides)


@np.errstate(all="ignore")
def _biased(total: np.ndarray, bias: np.ndarray | None, shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    return finished(total if bias is None else total + widened(bias).reshape(shape), dtype)
