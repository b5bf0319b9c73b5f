"""Sums along axes on the CPU."""

import math
from typing import Any

import numpy as np

from samebits.core.planning import planned
from samebits.ops.layers.cpu.arrays import ZEROS, computable, in_values, new_like
from samebits.ops.layers.lines import RowParams
from samebits.ops.layers.params import Shape
from samebits.ops.reduce.cpu.backend import reduce
from samebits.ops.sums.params import PIECE, TotalParams
from samebits.runtime.cpu import team
from samebits.runtime.cpu.memory import read, write
from samebits.runtime.cpu.registers import measures, register
from samebits.runtime.cpu.simd import convert, one_nan, widen

VALUES_PER_TASK = 8192


def totals(x: np.ndarray, params: TotalParams) -> np.ndarray:
    result = reduce(x.transpose(params.order).reshape(params.matrices), params.reduction).reshape(
        params.shape
    )
    return np.full_like(result, math.nan) if params.is_nan else result


def cumsum(x: np.ndarray, params: RowParams) -> np.ndarray:
    x = computable(x)
    job = _job(params, x.strides, x.itemsize, team.threads_for(x.size, VALUES_PER_TASK))
    if job is None:
        return cumsum(x.copy(), params)
    job(x, y := new_like(x, params.shape))
    return y


@planned
def _job(params: RowParams, strides: Shape, size: int, threads: int) -> team.Job | None:
    lines = params.lines(in_values(strides, size))
    if lines is None:
        return None
    together = max(VALUES_PER_TASK // max(lines.line.size, 1), 16)
    return _run_along((ZEROS[size], lines, lines.total, together), -(-lines.total // together), threads)


@team.shared
def _run_along(plan: Any, arrays: Any, index: int, scratch: int) -> None:
    like, (outer, middle, inner, line), total, together = plan
    size = measures(register(like, 1))[1]
    for each in range(index * together, min((index + 1) * together, total)):
        rest, third = divmod(each, inner.size)
        first, second = divmod(rest, middle.size)
        x = arrays[0] + size * (first * outer.x_stride + second * middle.x_stride + third * inner.x_stride)
        y = arrays[1] + size * (first * outer.y_stride + second * middle.y_stride + third * inner.y_stride)
        carry = 0.0
        for start in range(0, line.size, PIECE):
            running = 0.0
            for at in range(start, min(start + PIECE, line.size)):
                running += widen(read(like, x + size * at * line.x_stride))
                write(y + size * at * line.y_stride, one_nan(convert(carry + running, like)))
            carry += running
