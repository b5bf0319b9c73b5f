"""Pools by the book."""

import itertools
import math
from typing import Any

import numpy as np

from samebits.ops.layers.reference import finished, widened
from samebits.ops.ordering.reference import topk
from samebits.ops.sums.reference import mean_over


def avg_pool2d(
    input: np.ndarray,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> np.ndarray:
    axes = []
    options = (np.broadcast_to(each, 2).tolist() for each in (kernel_size, stride or kernel_size, padding))
    for size, taps, step, pad in zip(input.shape[2:], *options, strict=True):
        last = (math.ceil if ceil_mode else math.floor)((size + 2 * pad - taps) / step)
        counted = pad * count_include_pad
        starts = range(-pad, min(last * step - pad + 1, size), step)
        axes.append([range(max(start, -counted), min(start + taps, size + counted)) for start in starts])
    return _averages(input, axes, divisor_override)


def _adaptive(input: np.ndarray, output_size: Any) -> list[list[range]]:
    return [
        [range(size * at // outputs, -(-size * (at + 1) // outputs)) for at in range(outputs)]
        for size, outputs in zip(input.shape[2:], np.broadcast_to(output_size, 2), strict=True)
    ]


@np.errstate(all="ignore")
def _averages(input: np.ndarray, axes: list[list[range]], divisor: int | None = None) -> np.ndarray:
    x, result = widened(input), widened(np.empty((*input.shape[:2], *map(len, axes)), input.dtype))
    for (i, rows), (j, columns) in itertools.product(*map(enumerate, axes)):
        window = x[:, :, max(rows.start, 0) : rows.stop, max(columns.start, 0) : columns.stop]
        result[:, :, i, j] = sum(map(sum, window.transpose(2, 3, 0, 1))) / (
            divisor or len(rows) * len(columns)
        )
    return finished(result, input.dtype)


def adaptive_avg_pool2d(input: np.ndarray, output_size: Any) -> np.ndarray:
    if np.all(np.equal(output_size, 1)):
        return mean_over(input, (2, 3), True)
    return _averages(input, _adaptive(input, output_size))


def adaptive_max_pool2d(input: np.ndarray, output_size: Any) -> tuple[np.ndarray, np.ndarray]:
    axes, planes = _adaptive(input, output_size), input.reshape(*input.shape[:2], math.prod(input.shape[2:]))
    values, places = (
        np.empty((*input.shape[:2], *map(len, axes)), dtype) for dtype in (input.dtype, np.int64)
    )
    for (i, rows), (j, columns) in itertools.product(*map(enumerate, axes)):
        window = np.add.outer(np.multiply(rows, input.shape[3]), columns).ravel()
        best, at = topk(planes[..., window], 1)
        values[:, :, i, j], places[:, :, i, j] = best[..., 0], window[at[..., 0]]
    return values, places
