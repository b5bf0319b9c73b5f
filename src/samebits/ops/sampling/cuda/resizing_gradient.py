"""The gradient of resizing on a GPU: each pixel gathers from the outputs that read it.

Those are a range along each axis. One small launch finds the ranges and the weights.
"""

import math
from typing import NamedTuple

import torch
import triton
import triton.language as tl

from samebits.core.planning import dense_strides, planned
from samebits.ops.layers.cuda.planes import output_tile, over_pixels, read_pixels, write_pixels
from samebits.ops.layers.params import Shape, is_channels_last
from samebits.ops.sampling.cuda.resizing import (
    as_float,
    first_tap,
    nearest_pixel,
    pixel_of,
    weight_at,
    wide_taps,
    with_bits,
)
from samebits.ops.sampling.params import InterpolateParams, Resizing
from samebits.runtime.cuda.formulas import divide, fma
from samebits.runtime.cuda.indices import narrow, offset, reciprocal, split
from samebits.runtime.cuda.launch import Kernel, Launch, blocks
from samebits.runtime.cuda.results import Allocator, allocator, arithmetic_type
from samebits.runtime.cuda.scalars import from_bits_like

# Pixels, channels and registers.
PLANAR_TILE, NARROW_TILE, PACKED_TILE = (128, 8, 96), (128, 4, 64), (16, 32, 64)
MAX_TERMS_IN_ONE_PASS = 100  # of a pixel. With more, each axis gets a pass
_BLOCK = 128


class _Table(NamedTuple):
    """Where an axis has each pixel's first output, the one after its last, and each output's weights.

    An output's pixels are at most `taps` neighbours, so pixel j has its weight at j mod `taps`.
    """

    firsts: int
    stops: int
    weights: int
    taps: int
    per_taps: int


class _Plan(NamedTuple):
    new_tables: Allocator | None
    tabulate: Launch | None
    passes: list[tuple[Allocator, Launch]]


def interpolate_backward(grad: torch.Tensor, params: InterpolateParams) -> torch.Tensor:
    if not grad.numel():
        return grad.new_empty(params.x_shape)
    new_tables, tabulate, passes = _plan(params, grad.stride(), not grad.data_ptr() % 16, grad.dtype)
    tables = grad
    if new_tables and tabulate:
        tabulate(tables := new_tables(grad))
    for new_result, gather in passes:
        gather(grad, tables, result := new_result(grad))
        grad = result
    return grad


@planned
def _plan(params: InterpolateParams, strides: Shape, is_aligned: bool, dtype: torch.dtype) -> _Plan:
    axes, packed, tables, size = (params.height, params.width), is_channels_last(params.shape, strides), [], 0
    for axis in axes:
        tables.append(_Table(size, size + axis.size, size + 2 * axis.size, axis.taps, reciprocal(axis.taps)))
        size += 2 * axis.size + axis.outputs * axis.taps

    def gather(source: tuple[Shape, Shape], shape: Shape, aligned: bool, *repeats: int) -> Launch:
        ahead = repeats[0] or (4 if _terms(params.height) > 2 else 2)
        tiles = NARROW_TILE if packed or shape[1] <= NARROW_TILE[1] else PLANAR_TILE, PACKED_TILE
        constants = *repeats, ahead, params.order > 1
        return over_pixels(_gather_outputs, source, shape, packed, aligned, tables, constants, *tiles)

    grad, new_result = (params.shape, strides), allocator(params.x_shape, dtype, packed)
    if params.order == 1 and all(axis.scale == 0.5 and axis.outputs == 2 * axis.size for axis in axes):
        return _Plan(None, None, [(new_result, gather(grad, params.x_shape, is_aligned, 2, 2))])
    if math.prod(map(_terms, axes)) <= MAX_TERMS_IN_ONE_PASS:
        passes = [(new_result, gather(grad, params.x_shape, is_aligned, 0, 0))]
    else:
        shape = (*params.x_shape[:3], params.shape[3])
        passes = [
            (allocator(shape, arithmetic_type(dtype), packed), gather(grad, shape, is_aligned, 0, 1)),
            (new_result, gather((shape, dense_strides(shape, packed)), params.x_shape, True, 1, 0)),
        ]
    longest = max(*params.shape[2:], *params.x_shape[2:])
    integers = *map(with_bits, axes), *tables, longest.bit_length()
    constants = params.order, params.antialias, _BLOCK
    tabulate = Launch(_tabulate, (blocks(longest, _BLOCK), 4), 4, integers, constants)
    return _Plan(allocator((size,), arithmetic_type(dtype)), tabulate, passes)


def _terms(axis: Resizing) -> float:
    """Of a pixel, on average."""
    return max(2 * axis.support * axis.outputs / axis.size, 1)


@Kernel
def _tabulate(
    tables: tl.tensor,
    height: tl.tuple,
    width: tl.tuple,
    rows: tl.tuple,
    columns: tl.tuple,
    steps: tl.tensor,
    ORDER: tl.constexpr,
    WIDE: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    index, part = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK), tl.program_id(1)
    if part == 0:
        _write_ranges(tables, rows, height, index, steps, ORDER, WIDE)
    elif part == 1:
        _write_ranges(tables, columns, width, index, steps, ORDER, WIDE)
    elif ORDER > 1:
        if part == 2:
            _write_weights(tables, rows, height, index, ORDER, WIDE)
        else:
            _write_weights(tables, columns, width, index, ORDER, WIDE)


@triton.jit
def _span(
    tables: tl.tensor, output: tl.tensor, axis: tl.tuple, ORDER: tl.constexpr, WIDE: tl.constexpr
) -> tl.tuple:
    """An output's first pixel and its last. Neither falls from one output to the next."""
    if ORDER == 1:
        first = nearest_pixel(output, axis)
        last = first
    elif WIDE:
        start, stop, _ = wide_taps(as_float(output, tables), axis)
        first, last = start.to(tl.int32), stop.to(tl.int32) - 1
    else:
        start, _ = first_tap(as_float(output, tables), axis, ORDER)
        first, last = pixel_of(start, axis), pixel_of(start + (ORDER - 1), axis)
    return first, last


@triton.jit
def _write_ranges(
    tables: tl.tensor,
    table: tl.tuple,
    axis: tl.tuple,
    pixel: tl.tensor,
    steps: tl.tensor,
    ORDER: tl.constexpr,
    WIDE: tl.constexpr,
) -> None:
    """By bisection."""
    first, stop, outputs = tl.zeros_like(pixel), tl.zeros_like(pixel), narrow(axis.outputs)
    for done in range(narrow(steps)):
        step = 1 << (narrow(steps) - 1 - done)
        is_before = _span(tables, tl.minimum(first + step, outputs) - 1, axis, ORDER, WIDE)[1] < pixel
        has_begun = _span(tables, tl.minimum(stop + step, outputs) - 1, axis, ORDER, WIDE)[0] <= pixel
        first = tl.where(is_before, tl.minimum(first + step, outputs), first)
        stop = tl.where(has_begun, tl.minimum(stop + step, outputs), stop)
    tl.store(tables + table.firsts + pixel, as_float(first, tables), pixel < axis.size)
    tl.store(tables + table.stops + pixel, as_float(stop, tables), pixel < axis.size)


@triton.jit
def _write_weights(
    tables: tl.tensor,
    table: tl.tuple,
    axis: tl.tuple,
    output: tl.tensor,
    ORDER: tl.constexpr,
    WIDE: tl.constexpr,
) -> None:
    first, last = _span(tables, output, axis, ORDER, WIDE)
    if WIDE:
        start, _, place = wide_taps(as_float(output, tables), axis)
        total, shrink = tl.zeros_like(place), from_bits_like(axis.shrink, place)
        for tap in range(narrow(axis.taps)):
            distance = (as_float(first + tap, tables) - place) * shrink
            total += tl.where(first + tap <= last, weight_at(distance, ORDER, -0.5), 0.0)
        total = tl.where(total == 0, 1.0, total)
    else:
        start, place = first_tap(as_float(output, tables), axis, ORDER)
    for tap in range(narrow(axis.taps)):
        pixel = first + tap
        if WIDE:
            weight = divide(weight_at((as_float(pixel, tables) - place) * shrink, ORDER, -0.5), total)
        else:
            weight = tl.zeros_like(place)
            for i in tl.static_range(ORDER):  # at an edge, several are clamped to one pixel
                own = weight_at((start + i) - place, ORDER, -0.75)
                weight += tl.where(pixel_of(start + i, axis) == pixel, own, 0.0)
        weights = _weights_of(tables, table, pixel) + offset(output, table.taps)
        tl.store(weights, weight, (output < axis.outputs) & (pixel <= last))


@triton.jit
def _weights_of(tables: tl.tensor, table: tl.tuple, pixel: tl.tensor) -> tl.tensor:
    return tables + table.weights + split(pixel, table.taps, table.per_taps)[1]


@triton.jit
def _outputs_of(
    tables: tl.tensor, table: tl.tuple, pixel: tl.tensor, is_pixel: tl.tensor, REPEATS: tl.constexpr
) -> tl.tuple:
    """A pixel's first, and their count."""
    if REPEATS:
        first, count = REPEATS * pixel, tl.where(is_pixel, REPEATS, 0)
    else:
        first = tl.load(tables + table.firsts + pixel, is_pixel, 0).to(tl.int32)
        count = tl.load(tables + table.stops + pixel, is_pixel, 0).to(tl.int32) - first
    return first, count


@triton.jit
def _added(
    total: tl.tensor,
    values: tl.tensor,
    weights: tl.tensor,
    table: tl.tuple,
    output: tl.tensor,
    exists: tl.tensor,
    WEIGHTED: tl.constexpr,
) -> tl.tensor:
    """`values` is 0 where the output does not exist, which can change only the sign of a zero."""
    if WEIGHTED:
        total = fma(values, tl.load(weights + offset(output, table.taps), exists, 0), total)
    else:
        total += values
    return total


@Kernel
def _gather_outputs(
    grad: tl.tensor,
    tables: tl.tensor,
    result: tl.tensor,
    source: tl.tuple,
    target: tl.tuple,
    tiles: tl.tuple,
    rows: tl.tuple,
    columns: tl.tuple,
    DOWN: tl.constexpr,
    ALONG: tl.constexpr,
    AHEAD: tl.constexpr,
    WEIGHTED: tl.constexpr,
    PIXELS: tl.constexpr,
    CHANNELS: tl.constexpr,
    PACKED: tl.constexpr,
    RUNS: tl.constexpr,
) -> None:
    """`DOWN` and `ALONG` say how often an axis repeats each pixel, or are 0 for one that has a table."""
    row, column, tile = output_tile(target, tiles, PIXELS, CHANNELS, PACKED)
    top, height = _outputs_of(tables, rows, row, tile[1], DOWN)
    left, width = _outputs_of(tables, columns, column, tile[1], ALONG)
    down, along = _weights_of(tables, rows, row), _weights_of(tables, columns, column)
    tallest, widest = DOWN if DOWN else tl.max(height), ALONG if ALONG else tl.max(width)
    total = as_float(tl.zeros((PIXELS, CHANNELS), tl.int32), grad)
    for j in tl.range(widest, loop_unroll_factor=2 if AHEAD > 1 else 4):
        line = tl.zeros_like(total)
        for done in range(0, tallest, AHEAD):
            for i in tl.static_range(AHEAD):
                exists, output = (j < width) & (done + i < height), top + done + i
                values = read_pixels(
                    grad, source, (tile[0], exists, tile[2], tile[3]), output, left + j, PACKED, RUNS
                )
                line = _added(line, values, down, rows, output, exists, WEIGHTED and not DOWN)
        total = _added(total, line, along, columns, left + j, j < width, WEIGHTED and not ALONG)
    write_pixels(result, target, tile, row, column, total + 0.0, PACKED, RUNS)
