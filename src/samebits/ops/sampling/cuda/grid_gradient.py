"""The gradients of a grid's samples on a GPU.

One launch visits each sample. It finds the gradient by the sample's place, and counts it into its cell. Then
`sorting` makes the cells' lists, and `pixel_sums` the gradient by the images.
"""

import math
from typing import NamedTuple

import torch
import triton.language as tl

from samebits.core.planning import dense_strides, planned
from samebits.ops.layers.cuda.lines import folded
from samebits.ops.layers.cuda.planes import image_of, output_tile, read_pixels, tiling
from samebits.ops.layers.params import Shape, is_channels_last, merged_axes
from samebits.ops.sampling import formulas
from samebits.ops.sampling.cuda import sorting
from samebits.ops.sampling.cuda.grid import GridStrides, locate
from samebits.ops.sampling.cuda.pixel_sums import Numbers, Rows, sum_pieces, sum_pixels
from samebits.ops.sampling.cuda.sorting import count_samples
from samebits.ops.sampling.params import LANES, GridParams, cells_of
from samebits.runtime.cuda.formulas import compiled, fma
from samebits.runtime.cuda.indices import is_below, narrow, offset
from samebits.runtime.cuda.launch import Kernel, Launch, blocks
from samebits.runtime.cuda.outputs import write_number
from samebits.runtime.cuda.results import Allocator, allocator, arithmetic_type
from samebits.runtime.cuda.vectors import VECTOR, are_multiples, tile_at

# The tiles are the best of seven on an H200.
VISIT_TILES = {True: (32, 4, 64), False: (128, 4, 128)}  # samples, warps, registers. By the images' layout
# Pixels or pieces, channels, samples loaded ahead, warps and registers. By whether the rows are packed.
PIXEL_TILES = {True: (32, 32, 1, 8, 48), False: (32, 8, 1, 1, 96)}
PIECE_TILES = {True: (16, 32, 4, 4, 64), False: (128, 4, 4, 4, 128)}
MIN_COLUMNS_OF_A_WARP = 32  # in a narrower grid, neighbours are unlikely to sample neighbours

_rises = compiled(formulas.rises)


class _Gathering(NamedTuple):
    new_words: Allocator
    new_scratch: Allocator
    clear: Launch
    sort: list[Launch]
    copies: bool
    sum_pieces: Launch
    sum_pixels: Launch


class _Plan(NamedTuple):
    new_images: Allocator
    new_places: Allocator
    visit: Launch
    gathering: _Gathering | None


def grid_sample_backward(
    grad: torch.Tensor, x: torch.Tensor, grid: torch.Tensor, params: GridParams, by_input: bool, by_grid: bool
) -> tuple[torch.Tensor, torch.Tensor]:
    if not grid.numel():
        return x.new_zeros(len(x) * by_input, *x.shape[1:]), x.new_zeros(len(x) * by_grid, *grid.shape[1:])
    strides = grad.stride(), x.stride(), grid.stride()
    plan = _plan(params, *strides, not grad.data_ptr() % 16, x.dtype, by_input, by_grid)
    places, gathering = plan.new_places(x), plan.gathering
    if gathering is None:
        plan.visit(grad, x, grid, places, places, places)
        return plan.new_images(x), places
    gathering.clear(words := gathering.new_words(x))
    plan.visit(grad, x, grid, places, words, scratch := gathering.new_scratch(x))
    for launch in gathering.sort:
        launch(words)
    rows = scratch if gathering.copies else grad
    gathering.sum_pieces(rows, words, scratch)
    gathering.sum_pixels(rows, words, scratch, images := plan.new_images(x))
    return images, places


@planned
def _plan(
    params: GridParams,
    grad_strides: Shape,
    x_strides: Shape,
    grid_strides: Shape,
    is_aligned: bool,
    dtype: torch.dtype,
    by_input: bool,
    by_grid: bool,
) -> _Plan:
    images, channels, *sides = params.shape
    samples, to_packed = math.prod(sides), is_channels_last(params.x_shape, x_strides)
    sections, sizes = sorting.layout(images, samples, cells_of(params))
    padded = VECTOR * blocks(channels, VECTOR)
    in_place = _rows_in_place(params.shape, grad_strides, is_aligned)
    sums = 0 if in_place else sizes.samples * padded
    numbers = Numbers(sums, sums + 8 * sizes.pieces * padded, padded)

    gathering = None
    if by_input and channels:
        rows, packed = in_place or (Rows(padded, 0, padded, 1), True)
        integers = sections, sizes, rows, numbers
        gathering = _Gathering(
            allocator((sections.size,), torch.int32),
            allocator((numbers.fractions + 2 * sizes.samples,), arithmetic_type(dtype)),
            sorting.clearing(sections),
            sorting.sorting(sections, sizes),
            not in_place,
            *_summing(params, integers, packed, to_packed),
        )

    count, warps, registers = VISIT_TILES[to_packed]
    lanes, tiles = VECTOR if channels <= VECTOR else LANES, tiling(samples, 1, (count, 1))
    layouts = image_of(params.x_shape, x_strides), image_of(params.shape, grad_strides)
    steps = by_grid, gathering is not None, gathering is not None and not in_place
    visit = Launch(
        _visit_samples,
        (images * tiles.pixel_tiles, 1),
        warps,
        (*layouts, tiles, GridStrides(*grid_strides), sections, numbers, channels, int(params.align_corners)),
        (params.is_nearest, params.padding, *steps, count, lanes, to_packed),
        registers,
    )
    new_images = allocator((images * by_input, *params.x_shape[1:]), dtype, to_packed)
    return _Plan(new_images, allocator((images * by_grid, *sides, 2), dtype), visit, gathering)


def _rows_in_place(shape: Shape, strides: Shape, is_aligned: bool) -> tuple[Rows, bool] | None:
    """And whether they are packed. None if a packed copy is quicker to gather from."""
    axes = merged_axes(shape[2:], strides[2:])
    if len(axes) != 1:
        return None
    samples, stride = axes[0]
    packed = strides[1] == 1 and is_aligned and are_multiples(shape[1], strides[0], stride)
    if packed or shape[3] >= MIN_COLUMNS_OF_A_WARP:
        return Rows(shape[1], strides[0] - samples * stride, stride, strides[1]), packed
    return None


def _summing(
    params: GridParams,
    integers: tuple[sorting.Sections, sorting.Sizes, Rows, Numbers],
    packed: bool,
    to_packed: bool,
) -> tuple[Launch, Launch]:
    images, channels, height, width = params.x_shape
    options = params.is_nearest, packed

    *tile, warps, registers = _narrowed(PIECE_TILES[packed], channels)
    channel_tiles = blocks(channels, tile[1])
    grid = blocks(2 * integers[1].pieces, tile[0]), min(channel_tiles, 16)
    pieces = Launch(sum_pieces, grid, warps, (*integers, channel_tiles), (*options, *tile), registers)

    *tile, warps, registers = _narrowed(PIXEL_TILES[packed], channels)
    target = image_of(params.x_shape, dense_strides(params.x_shape, to_packed))
    tiles = tiling(height * width, channels, tile)
    grid = images * tiles.pixel_tiles * tiles.channel_tiles, 1
    constants = *options, *tile, to_packed
    return pieces, Launch(sum_pixels, grid, warps, (*integers, target, tiles), constants, registers)


def _narrowed(tile: tuple[int, ...], channels: int) -> tuple[int, ...]:
    """For a photo's few channels, each thread takes them all."""
    return (32 * tile[3], VECTOR, *tile[2:]) if channels <= VECTOR else tile


@Kernel
def _visit_samples(
    grad: tl.tensor,
    x: tl.tensor,
    grid: tl.tensor,
    places: tl.tensor,
    words: tl.tensor,
    scratch: tl.tensor,
    source: tl.tuple,
    upstream: tl.tuple,
    tiles: tl.tuple,
    strides: tl.tuple,
    sections: tl.tuple,
    numbers: tl.tuple,
    channels: tl.tensor,
    aligned: tl.tensor,
    NEAREST: tl.constexpr,
    PADDING: tl.constexpr,
    BY_GRID: tl.constexpr,
    COUNTS: tl.constexpr,
    COPIES: tl.constexpr,
    SAMPLES: tl.constexpr,
    LANES: tl.constexpr,
    PACKED: tl.constexpr,
) -> None:
    row, column, tile = output_tile(upstream, tiles, SAMPLES, 1, False)
    image, exists = tile[0], tile[1]
    left, along, x_slope, top, down, y_slope = locate(
        grid, strides, source, tile, row, column, aligned, NEAREST, PADDING
    )
    sample = image * narrow(tiles.pixels) + row * narrow(upstream.width) + column
    height, width = narrow(source.height) + 1, narrow(source.width) + 1
    reads = exists & is_below(top + 1, height) & is_below(left + 1, width)
    if COUNTS:
        count_samples(
            words,
            sections,
            sample,
            tl.where(reads, (image * height + top + 1) * width + left + 1, -1),
            exists,
        )
        tl.store(scratch + numbers.fractions + offset(sample, 2), along, exists)
        tl.store(scratch + numbers.fractions + offset(sample, 2) + 1, down, exists)

    by_x = tl.zeros((SAMPLES, LANES), along.dtype)
    by_y = by_x
    if COPIES or (BY_GRID and not NEAREST):
        for first in range(0, narrow(channels), LANES):
            channel = (first + tl.arange(0, LANES))[None, :]
            part = image, reads, channel, channel < narrow(channels)
            values = read_pixels(grad, upstream, part, row, column, PACKED, False)
            if BY_GRID and not NEAREST:
                x_rise, y_rise = _rises(
                    read_pixels(x, source, part, top, left, PACKED, False),
                    read_pixels(x, source, part, top, left + 1, PACKED, False),
                    read_pixels(x, source, part, top + 1, left, PACKED, False),
                    read_pixels(x, source, part, top + 1, left + 1, PACKED, False),
                    along,
                    down,
                )
                by_x, by_y = fma(values, x_rise, by_x), fma(values, y_rise, by_y)
            if COPIES:
                is_kept = channel < narrow(numbers.channels)
                copy, mask = tile_at(
                    scratch + channel, offset(sample, numbers.channels), reads, is_kept, 1, True
                )
                tl.store(copy, values, mask)
    if BY_GRID:
        is_known = exists if NEAREST else (along == along) & (down == down)
        places += offset(sample, 2)
        write_number(places, tl.where(is_known, folded(by_x) * x_slope + 0.0, float("nan")), exists)
        write_number(places + 1, tl.where(is_known, folded(by_y) * y_slope + 0.0, float("nan")), exists)
