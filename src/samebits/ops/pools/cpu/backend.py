"""Pools on the CPU. A task takes some channels of one row of the result."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from samebits.core.host_memory import new_result
from samebits.core.planning import dense_strides, planned
from samebits.ops.layers.cpu.arrays import ZEROS, computable, in_values, new_like
from samebits.ops.layers.params import Shape, is_channels_last
from samebits.ops.pools import formulas
from samebits.ops.pools.params import PoolParams
from samebits.runtime.cpu import team
from samebits.runtime.cpu.formulas import compiled
from samebits.runtime.cpu.jit import inlined
from samebits.runtime.cpu.memory import read, write
from samebits.runtime.cpu.registers import measures, read_between, register, write_first
from samebits.runtime.cpu.simd import convert, divide, one_nan

VALUES_PER_THREAD = 8192
LEAST_CHANNELS = 16  # in a task

_window = compiled(formulas.window)


def average(x: np.ndarray, params: PoolParams) -> np.ndarray:
    x = computable(x)
    channels_last, threads = is_channels_last(x.shape, x.strides), team.threads_for(x.size, VALUES_PER_THREAD)
    y = new_like(x, params.shape, channels_last)
    _job(_average_rows, params, x.strides, channels_last, x.itemsize, threads)(x, y)
    return y


def greatest(x: np.ndarray, params: PoolParams) -> tuple[np.ndarray, np.ndarray]:
    x = computable(x)
    y, places = new_like(x, params.shape), new_result(params.shape, np.int64, x)
    _job(_search_rows, params, x.strides, False, x.itemsize, team.threads_for(x.size, VALUES_PER_THREAD))(
        x, y, places
    )
    return y, places


@planned
def _job(
    task: Callable[..., team.Job],
    params: PoolParams,
    strides: Shape,
    channels_last: bool,
    size: int,
    threads: int,
) -> team.Job:
    images, channels, rows, _ = params.shape
    both = in_values(strides, size), dense_strides(params.shape, channels_last)
    # Adjacent channels stay in one task if there are enough others, so that it reads one stream.
    bands = math.ceil(2 * threads / max(images * rows, 1)) if channels_last else max(channels, 1)
    together = LEAST_CHANNELS * max(math.ceil(channels / bands / LEAST_CHANNELS), 1)
    plan = ZEROS[size], params.shape, *both, params.height, params.width, params.divisor, together
    return task(plan, images * math.ceil(channels / together) * rows, threads)


@inlined
def _share(plan: Any, index: int) -> tuple[int, int, int, int]:
    """The image, the row, and the ends of the channels."""
    (_, channels, rows, _), together = plan[1], plan[7]
    rest, row = divmod(index, rows)
    image, band = divmod(rest, -(-channels // together))
    return image, row, band * together, min((band + 1) * together, channels)


@team.shared
def _average_rows(plan: Any, arrays: Any, index: int, scratch: int) -> None:
    """The lanes are channels."""
    like, shape, x_strides, y_strides, height, width, divisor, _ = plan
    (image, row, first, stop), blank = _share(plan, index), register(like, 1)
    (lanes, size), (top, bottom, tall) = measures(blank), _window(row, height, height.parts)
    for column in range(shape[3]):
        left, right, wide = _window(column, width, width.parts)
        for channel in range(first, stop, lanes):
            x = arrays[0] + size * (image * x_strides[0] + channel * x_strides[1])
            y = arrays[1] + size * (image * y_strides[0] + channel * y_strides[1] + row * y_strides[2])
            count, total = min(lanes, stop - channel), blank
            for i in range(top, bottom):
                line = blank
                for j in range(left, right):
                    line += read_between(
                        blank, x + size * (i * x_strides[2] + j * x_strides[3]), x_strides[1], 0, count
                    )
                total += line
            total = one_nan(divide(total, convert(divisor if divisor else tall * wide, blank)))
            if y_strides[1] == 1:
                write_first(y + size * column * y_strides[3], total, count)
            else:
                write(scratch, total)
                for lane in range(count):
                    write(y + size * (column + lane * y_strides[1]), read(like, scratch + size * lane))


@team.shared
def _search_rows(plan: Any, arrays: Any, index: int, scratch: int) -> None:
    like, shape, x_strides, y_strides, height, width, _, _ = plan
    (image, row, first, stop), size = _share(plan, index), measures(register(like, 1))[1]
    top, bottom, _ = _window(row, height, height.parts)
    for channel in range(first, stop):
        x = arrays[0] + size * (image * x_strides[0] + channel * x_strides[1])
        for column in range(shape[3]):
            (left, right, _), best, place = _window(column, width, width.parts), like, -1
            for i in range(top, bottom):
                for j in range(left, right):
                    value = read(like, x + size * (i * x_strides[2] + j * x_strides[3]))
                    if place < 0 or value > best or (value != value and best == best):
                        best, place = value, i * width.size + j
            at = image * y_strides[0] + channel * y_strides[1] + row * y_strides[2] + column
            write(arrays[1] + size * at, one_nan(best))
            write(arrays[2] + 8 * at, place)
