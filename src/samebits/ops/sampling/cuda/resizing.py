"""Resizing on a GPU. A thread works out an output's weights once, for several channels."""

from typing import Any

import torch
import triton
import triton.language as tl

from samebits.core.planning import dense_strides, planned
from samebits.ops.layers.cuda.planes import PLANAR_TILE, output_tile, over_pixels, read_pixels, write_pixels
from samebits.ops.layers.params import Shape, is_channels_last
from samebits.ops.sampling import formulas
from samebits.ops.sampling.params import InterpolateParams, Resizing
from samebits.runtime.cuda.formulas import compiled, divide, fma
from samebits.runtime.cuda.indices import narrow
from samebits.runtime.cuda.launch import Kernel, Launch
from samebits.runtime.cuda.results import Allocator, allocator, arithmetic_type
from samebits.runtime.cuda.scalars import from_bits_like, to_bits

RESIZING_TILE = 256, 4, 128  # pixels, channels and registers

_nearest_pixel, _position, _clamped = map(
    compiled, (formulas.nearest_pixel, formulas.position, formulas.clamped)
)
_floor, _window, _tent, _cubic = map(
    compiled, (formulas.floor, formulas.window, formulas.tent, formulas.cubic)
)


def interpolate(x: torch.Tensor, params: InterpolateParams) -> torch.Tensor:
    if not x.numel():
        return x.new_empty(params.shape)
    for new_result, launch in _passes(params, x.stride(), not x.data_ptr() % 16, x.dtype):
        launch(x, y := new_result(x))
        x = y
    return x


def with_bits(axis: Resizing) -> Any:
    return Resizing(*axis[:3], *to_bits(*axis[3:]))


@planned
def _passes(
    params: InterpolateParams, strides: Shape, is_aligned: bool, dtype: torch.dtype
) -> list[tuple[Allocator, Launch]]:
    """A widened filter has too many taps for one pass."""
    x, packed = (params.x_shape, strides), is_channels_last(params.x_shape, strides)
    height = with_bits(params.height)
    width = with_bits(params.width)
    new_result = allocator(params.shape, dtype, packed)
    if not params.antialias:
        settings = (height, width), (params.order,), PLANAR_TILE if params.order == 4 else RESIZING_TILE
        return [(new_result, over_pixels(_resize, x, params.shape, packed, is_aligned, *settings))]
    between = (*params.x_shape[:3], params.shape[3])
    first = over_pixels(_resize_widely, x, between, packed, is_aligned, (width,), (params.order, False))
    source = between, dense_strides(between, packed)
    second = over_pixels(_resize_widely, source, params.shape, packed, True, (height,), (params.order, True))
    return [(allocator(between, arithmetic_type(dtype), packed), first), (new_result, second)]


@triton.jit
def as_float(whole: tl.tensor, x: tl.tensor) -> tl.tensor:
    return narrow(whole).to(tl.float64 if x.dtype.element_ty == tl.float64 else tl.float32)


@triton.jit
def _place(output: tl.tensor, axis: tl.tuple) -> tl.tensor:
    return _position(output, from_bits_like(axis.scale, output), from_bits_like(axis.half, output))


@triton.jit
def first_tap(output: tl.tensor, axis: tl.tuple, ORDER: tl.constexpr) -> tl.tuple:
    """And the sample's place."""
    place = _place(output, axis)
    if ORDER == 2:
        place = _clamped(place, narrow(axis.size).to(place.dtype))
    return _floor(place) - (ORDER // 2 - 1), place


@triton.jit
def wide_taps(output: tl.tensor, axis: tl.tuple) -> tl.tuple:
    """The first pixel of a widened filter, the one after its last, and the sample's place."""
    place = _place(output, axis)
    first, stop = _window(place, from_bits_like(axis.support, place), narrow(axis.size).to(place.dtype))
    return first, stop, place


@triton.jit
def weight_at(distance: tl.tensor, ORDER: tl.constexpr, A: tl.constexpr) -> tl.tensor:
    return _tent(distance) if ORDER == 2 else _cubic(distance, tl.full((), A, distance.dtype))


@triton.jit
def pixel_of(whole: tl.tensor, axis: tl.tuple) -> tl.tensor:
    return tl.minimum(tl.maximum(whole.to(tl.int32), 0), narrow(axis.size) - 1)


@triton.jit
def nearest_pixel(output: tl.tensor, axis: tl.tuple) -> tl.tensor:
    place = output.to(tl.float32)
    return pixel_of(
        _nearest_pixel(place, from_bits_like(axis.scale, place), from_bits_like(axis.half, place)), axis
    )


@triton.jit
def _minus_zero(like: tl.tensor) -> tl.tensor:
    """From which a chain's first step is a plain product. Triton would read a literal -0.0 as 0."""
    return tl.zeros_like(like) * -1.0


@Kernel
def _resize(
    x: tl.tensor,
    y: tl.tensor,
    source: tl.tuple,
    target: tl.tuple,
    tiles: tl.tuple,
    height: tl.tuple,
    width: tl.tuple,
    ORDER: tl.constexpr,
    PIXELS: tl.constexpr,
    CHANNELS: tl.constexpr,
    PACKED: tl.constexpr,
    RUNS: tl.constexpr,
) -> None:
    row, column, tile = output_tile(target, tiles, PIXELS, CHANNELS, PACKED)
    if ORDER == 1:
        total = read_pixels(
            x, source, tile, nearest_pixel(row, height), nearest_pixel(column, width), PACKED, RUNS
        )
    else:
        top, down = first_tap(as_float(row, x), height, ORDER)
        left, along = first_tap(as_float(column, x), width, ORDER)
        total = _minus_zero(down)
        for i in tl.static_range(ORDER):
            line = _minus_zero(down)
            for j in tl.static_range(ORDER):
                values = read_pixels(
                    x, source, tile, pixel_of(top + i, height), pixel_of(left + j, width), PACKED, RUNS
                )
                line = fma(values, weight_at((left + j) - along, ORDER, -0.75), line)
            total = fma(line, weight_at((top + i) - down, ORDER, -0.75), total)
    write_pixels(y, target, tile, row, column, total, PACKED, RUNS)


@Kernel
def _resize_widely(
    x: tl.tensor,
    y: tl.tensor,
    source: tl.tuple,
    target: tl.tuple,
    tiles: tl.tuple,
    axis: tl.tuple,
    ORDER: tl.constexpr,
    DOWN: tl.constexpr,
    PIXELS: tl.constexpr,
    CHANNELS: tl.constexpr,
    PACKED: tl.constexpr,
    RUNS: tl.constexpr,
) -> None:
    row, column, tile = output_tile(target, tiles, PIXELS, CHANNELS, PACKED)
    pixel, stop, place = wide_taps(as_float(row if DOWN else column, x), axis)
    total, weights = _minus_zero(tl.zeros((PIXELS, CHANNELS), place.dtype)), tl.zeros_like(place)
    shrink = from_bits_like(axis.shrink, place)
    for _ in tl.range(narrow(axis.taps), loop_unroll_factor=2):
        at, weight = pixel.to(tl.int32), weight_at((pixel - place) * shrink, ORDER, -0.5)
        values = read_pixels(x, source, tile, at if DOWN else row, column if DOWN else at, PACKED, RUNS)
        total = tl.where(pixel < stop, fma(values, weight, total), total)
        weights = tl.where(pixel < stop, weights + weight, weights)
        pixel += 1.0
    write_pixels(
        y, target, tile, row, column, divide(total, tl.where(weights == 0, 1.0, weights)), PACKED, RUNS
    )
