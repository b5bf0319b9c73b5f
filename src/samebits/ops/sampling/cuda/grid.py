"""Samples a grid on a GPU. A thread works out a sample's place once, for several channels."""

import math
from typing import NamedTuple

import torch
import triton
import triton.language as tl

from samebits.core.planning import planned
from samebits.ops.layers.cuda.planes import over_pixels, tile_of
from samebits.ops.layers.params import Shape
from samebits.ops.sampling import formulas
from samebits.ops.sampling.params import GridParams
from samebits.runtime.cuda.formulas import compiled
from samebits.runtime.cuda.indices import is_below, narrow, offset, split
from samebits.runtime.cuda.inputs import read_number
from samebits.runtime.cuda.lanes import swapped
from samebits.runtime.cuda.launch import Kernel, Launch
from samebits.runtime.cuda.outputs import write_number
from samebits.runtime.cuda.results import Allocator, allocator

# Pixels, channels and registers. Scattered samples gain more from programs than from shared weights.
GRID_TILE = 64, 4, 64

_floor, _confined = map(compiled, (formulas.floor, formulas.confined))
_unnormalized, _reflected, _blended = map(
    compiled, (formulas.unnormalized, formulas.reflected, formulas.blended)
)
_within_reach, _nearest_even, _index_of = map(
    compiled, (formulas.within_reach, formulas.nearest_even, formulas.index_of)
)


class GridStrides(NamedTuple):
    image: int
    row: int
    column: int
    axis: int


def grid_sample(x: torch.Tensor, grid: torch.Tensor, params: GridParams) -> torch.Tensor:
    new_result, launch = _grid_plan(params, x.stride(), grid.stride(), x.dtype)
    y = new_result(x)
    if launch is not None:
        launch(x, grid, y)
    return y


@planned
def _grid_plan(
    params: GridParams, strides: Shape, grid_strides: Shape, dtype: torch.dtype
) -> tuple[Allocator, Launch | None]:
    integers = GridStrides(*grid_strides), int(params.align_corners)
    constants = params.is_nearest, params.padding
    launch = over_pixels(
        _sample, (params.x_shape, strides), params.shape, False, False, integers, constants, GRID_TILE
    )
    return allocator(params.shape, dtype), launch if math.prod(params.shape) else None


@triton.jit
def _located(
    coordinate: tl.tensor, side: tl.tensor, aligned: tl.tensor, NEAREST: tl.constexpr, PADDING: tl.constexpr
) -> tl.tuple:
    """The first pixel, the fraction that lies past it, and the derivative of the place."""
    size = tl.zeros_like(coordinate) + narrow(side).to(coordinate.dtype)
    inset = narrow(aligned).to(coordinate.dtype)
    place, slope = _unnormalized(coordinate, size, inset)
    if PADDING == 2:
        place, slope = _reflected(place, slope, size, inset)
    if PADDING:
        place, slope = _confined(place, slope, size)
    else:
        place = _within_reach(place, size)
    whole = _nearest_even(place) if NEAREST else _floor(place)
    return _index_of(whole).to(tl.int32), place - whole, slope


@triton.jit
def locate(
    grid: tl.tensor,
    strides: tl.tuple,
    source: tl.tuple,
    tile: tl.tuple,
    row: tl.tensor,
    column: tl.tensor,
    aligned: tl.tensor,
    NEAREST: tl.constexpr,
    PADDING: tl.constexpr,
) -> tl.tuple:
    """What `_located` gives along x, and then along y."""
    grid += offset(tile[0], strides.image) + offset(row, strides.row) + offset(column, strides.column)
    left, along, x_slope = _located(read_number(grid, tile[1]), source.width, aligned, NEAREST, PADDING)
    top, down, y_slope = _located(
        read_number(grid + strides.axis, tile[1]), source.height, aligned, NEAREST, PADDING
    )
    return left, along, x_slope, top, down, y_slope


@Kernel
def _sample(
    x: tl.tensor,
    grid: tl.tensor,
    y: tl.tensor,
    source: tl.tuple,
    target: tl.tuple,
    tiles: tl.tuple,
    strides: tl.tuple,
    aligned: tl.tensor,
    NEAREST: tl.constexpr,
    PADDING: tl.constexpr,
    PIXELS: tl.constexpr,
    CHANNELS: tl.constexpr,
    PACKED: tl.constexpr,
    RUNS: tl.constexpr,
) -> None:
    """Two threads share a sample, so that a warp's load touches half as many lines of the cache.

    Each reads one of its columns for a pair of channels, and then finishes one of those.
    """
    image, _, _, first = tile_of(tiles, PIXELS, CHANNELS, PACKED)
    thread = tl.arange(0, 2 * PIXELS)
    side = thread & 1
    pixel = split(tl.program_id(0), tiles.pixel_tiles, tiles.per_pixel_tiles)[1] * PIXELS + (thread >> 1)
    is_pixel = pixel < narrow(tiles.pixels)
    row, column = split(pixel, target.width, target.per_width)
    left, along, _, top, down, _ = locate(
        grid, strides, source, (image, is_pixel), row, column, aligned, NEAREST, PADDING
    )
    if not NEAREST:
        left += side
    own = x + offset(image, source.image_stride) + offset(top, source.row_stride)
    own += offset(left, source.column_stride)
    is_column = is_pixel & is_below(left, source.width)
    has_upper, has_lower = (
        is_column & is_below(top, source.height),
        is_column & is_below(top + 1, source.height),
    )
    uppers: tl.tuple = ()
    lowers: tl.tuple = ()
    for number in tl.static_range(0, CHANNELS, 1 + NEAREST):
        channel = tl.minimum(first + number + (side if NEAREST else 0), narrow(tiles.channels) - 1)
        plane = own + offset(channel, source.channel_stride)
        uppers += (read_number(plane, has_upper),)
        if not NEAREST:
            lowers += (read_number(plane + source.row_stride, has_lower),)
    for pair in tl.static_range(0, CHANNELS, 2):
        if NEAREST:
            value = tl.where((along == along) & (down == down), uppers[pair // 2], float("nan"))
        else:
            upper = swapped(side, uppers[pair], uppers[pair + 1])
            lower = swapped(side, lowers[pair], lowers[pair + 1])
            value = _blended(_blended(upper[0], upper[1], along), _blended(lower[0], lower[1], along), down)
        channel = first + pair + side
        at = offset(image, target.image_stride) + offset(channel, target.channel_stride) + pixel
        write_number(y + at, value, is_pixel & (channel < narrow(tiles.channels)))
