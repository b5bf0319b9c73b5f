"""Pools on a GPU. A thread walks one window in several channels."""

import torch
import triton
import triton.language as tl

from samebits.core.planning import planned
from samebits.ops.layers.cuda.planes import output_tile, over_pixels, pixels_at, read_pixels, write_pixels
from samebits.ops.layers.params import Shape, is_channels_last
from samebits.ops.pools import formulas
from samebits.ops.pools.params import PoolParams
from samebits.runtime.cuda.formulas import compiled, divide
from samebits.runtime.cuda.indices import narrow
from samebits.runtime.cuda.launch import Kernel, Launch
from samebits.runtime.cuda.results import Allocator, allocator

_window = compiled(formulas.window)


def average(x: torch.Tensor, params: PoolParams) -> torch.Tensor:
    new_result, launch = _plan(_average, params, x.stride(), not x.data_ptr() % 16, x.dtype)
    y = new_result(x)
    if x.numel():
        launch(x, y)
    return y


def greatest(x: torch.Tensor, params: PoolParams) -> tuple[torch.Tensor, torch.Tensor]:
    new_result, launch = _plan(_search, params, x.stride(), False, x.dtype)
    y, places = new_result(x), x.new_empty(params.shape, dtype=torch.int64)
    if x.numel():
        launch(x, y, places)
    return y, places


@planned
def _plan(
    kernel: Kernel, params: PoolParams, strides: Shape, is_aligned: bool, dtype: torch.dtype
) -> tuple[Allocator, Launch]:
    packed = kernel is _average and is_channels_last(params.x_shape, strides)
    integers = params.height, params.width, params.divisor
    is_adaptive = params.height.parts * params.width.parts > 1
    launch = over_pixels(
        kernel, (params.x_shape, strides), params.shape, packed, is_aligned, integers, (is_adaptive,)
    )
    return allocator(params.shape, dtype, packed), launch


@triton.jit
def _span(output: tl.tensor, axis: tl.tuple, ADAPTIVE: tl.constexpr) -> tl.tuple:
    start, stop, length = _window(output.to(tl.int64), axis, axis.parts if ADAPTIVE else 1)
    return narrow(start), narrow(stop), length


@triton.jit
def _step(start: tl.tensor, stop: tl.tensor, steps: tl.tensor) -> tl.tensor:
    """Past the window, a pixel that no image has."""
    return tl.where(start + steps < stop, start + steps, -1)


@Kernel
def _average(
    x: tl.tensor,
    y: tl.tensor,
    source: tl.tuple,
    target: tl.tuple,
    tiles: tl.tuple,
    height: tl.tuple,
    width: tl.tuple,
    divisor: tl.tensor,
    ADAPTIVE: tl.constexpr,
    PIXELS: tl.constexpr,
    CHANNELS: tl.constexpr,
    PACKED: tl.constexpr,
    RUNS: tl.constexpr,
) -> None:
    row, column, tile = output_tile(target, tiles, PIXELS, CHANNELS, PACKED)
    top, bottom, tall = _span(row, height, ADAPTIVE)
    left, right, wide = _span(column, width, ADAPTIVE)
    total = tl.zeros((PIXELS, CHANNELS), tl.float64 if x.dtype.element_ty == tl.float64 else tl.float32)
    for i in range(narrow(height.longest)):
        line = tl.zeros_like(total)
        for j in range(narrow(width.longest)):
            line += read_pixels(x, source, tile, _step(top, bottom, i), _step(left, right, j), PACKED, RUNS)
        total += line
    area = tl.where(divisor != 0, divisor, tl.maximum(tall * wide, 1)).to(total.dtype)
    write_pixels(y, target, tile, row, column, divide(total, area), PACKED, RUNS)


@Kernel
def _search(
    x: tl.tensor,
    y: tl.tensor,
    places: tl.tensor,
    source: tl.tuple,
    target: tl.tuple,
    tiles: tl.tuple,
    height: tl.tuple,
    width: tl.tuple,
    _divisor: tl.tensor,
    ADAPTIVE: tl.constexpr,
    PIXELS: tl.constexpr,
    CHANNELS: tl.constexpr,
    PACKED: tl.constexpr,
    RUNS: tl.constexpr,
) -> None:
    row, column, tile = output_tile(target, tiles, PIXELS, CHANNELS, PACKED)
    top, bottom, _tall = _span(row, height, ADAPTIVE)
    left, right, _wide = _span(column, width, ADAPTIVE)
    best = read_pixels(x, source, tile, top, left, PACKED, RUNS)
    place = tl.broadcast(top * narrow(width.size) + left, best)[0]
    for i in range(narrow(height.longest)):
        for j in range(narrow(width.longest)):
            # Past the window it meets a pixel again, which cannot win a second time.
            at_row, at_column = tl.minimum(top + i, bottom - 1), tl.minimum(left + j, right - 1)
            values = read_pixels(x, source, tile, at_row, at_column, PACKED, RUNS)
            wins = (values > best) | ((values != values) & (best == best))
            best = tl.where(wins, values, best)
            place = tl.where(wins, at_row * narrow(width.size) + at_column, place)
    write_pixels(y, target, tile, row, column, best, PACKED, RUNS)
    addresses, mask = pixels_at(places, target, tile, row, column, PACKED, RUNS)
    tl.store(addresses, place, mask)
