"""Samples a grid on a GPU. A thread works out a sample's place once, for several channels."""

import math
from typing import NamedTuple

import torch
import triton
import triton.language as tl

from samebits.ops.layers.cuda.planes import output_tile, over_pixels, read_pixels, write_pixels
from samebits.ops.layers.cuda.results import Allocator, allocator
from samebits.ops.layers.params import Shape, planned
from samebits.ops.sampling import formulas
from samebits.ops.sampling.params import GridParams
from samebits.runtime.cuda.formulas import compiled
from samebits.runtime.cuda.indices import narrow, offset
from samebits.runtime.cuda.inputs import read_number
from samebits.runtime.cuda.launch import Kernel, Launch

# Pixels, channels and registers. Scattered samples gain more from programs than from shared weights.
GRID_TILE = 128, 2, 64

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
    row, column, tile = output_tile(target, tiles, PIXELS, CHANNELS, PACKED)
    left, along, _, top, down, _ = locate(grid, strides, source, tile, row, column, aligned, NEAREST, PADDING)
    values = read_pixels(x, source, tile, top, left, PACKED, RUNS)
    if NEAREST:
        values = tl.where((along == along) & (down == down), values, float("nan"))
    else:
        upper = _blended(values, read_pixels(x, source, tile, top, left + 1, PACKED, RUNS), along)
        lower = read_pixels(x, source, tile, top + 1, left, PACKED, RUNS)
        lower = _blended(lower, read_pixels(x, source, tile, top + 1, left + 1, PACKED, RUNS), along)
        values = _blended(upper, lower, down)
    write_pixels(y, target, tile, row, column, values, PACKED, RUNS)
