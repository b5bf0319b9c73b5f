"""Shares out the pixels and channels of a batch of images among programs."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import triton
import triton.language as tl

from samebits.core.planning import dense_strides
from samebits.ops.layers.params import Shape
from samebits.runtime.cuda.indices import is_below, narrow, offset, reciprocal, split
from samebits.runtime.cuda.inputs import read_number
from samebits.runtime.cuda.launch import Integers, Kernel, Launch, blocks
from samebits.runtime.cuda.outputs import write_number
from samebits.runtime.cuda.vectors import are_multiples, tile_at

# Pixels, channels and registers.
PLANAR_TILE = 128, 4, 64
PACKED_TILE = 32, 32, 64


class Tiling(NamedTuple):
    pixels: int
    channels: int
    pixel_tiles: int
    channel_tiles: int
    per_pixel_tiles: int
    per_channel_tiles: int


def tiling(pixels: int, channels: int, tile: Sequence[int]) -> Tiling:
    counts = blocks(pixels, tile[0]), blocks(channels, tile[1])
    return Tiling(pixels, channels, *counts, *map(reciprocal, counts))


@triton.jit
def tile_of(tiles: tl.tuple, PIXELS: tl.constexpr, CHANNELS: tl.constexpr, PACKED: tl.constexpr) -> tl.tuple:
    """The image, a column of pixels, which of those exist, and the first channel, in the memory's order."""
    if PACKED:
        rest, channel_tile = split(tl.program_id(0), tiles.channel_tiles, tiles.per_channel_tiles)
        image, pixel_tile = split(rest, tiles.pixel_tiles, tiles.per_pixel_tiles)
    else:
        rest, pixel_tile = split(tl.program_id(0), tiles.pixel_tiles, tiles.per_pixel_tiles)
        image, channel_tile = split(rest, tiles.channel_tiles, tiles.per_channel_tiles)
    pixel = (pixel_tile * PIXELS + tl.arange(0, PIXELS))[:, None]
    return image, pixel, pixel < narrow(tiles.pixels), channel_tile * CHANNELS


class Image(NamedTuple):
    """Strides count values."""

    height: int
    width: int
    image_stride: int
    channel_stride: int
    row_stride: int
    column_stride: int
    per_width: int


def image_of(shape: Shape, strides: Shape) -> Image:
    return Image._make([*shape[2:], *strides, reciprocal(shape[3])])


def over_pixels(
    kernel: Kernel,
    x: tuple[Shape, Shape],
    y_shape: Shape,
    packed: bool,
    is_aligned: bool,
    integers: Integers,
    constants: tuple[Any, ...],
    planar_tile: tuple[int, int, int] = PLANAR_TILE,
    packed_tile: tuple[int, int, int] = PACKED_TILE,
) -> Launch:
    """Of a kernel from an image `x`, given as shape and strides, to a dense one. See `output_tile`.

    The kernel takes `source`, `target` and `tiles` before `integers`, and the tile's constants last.
    """
    y, pixels = (y_shape, dense_strides(y_shape, packed)), y_shape[2] * y_shape[3]
    images = image_of(*x), image_of(*y)
    *tile, registers = packed_tile if packed and y_shape[1] > planar_tile[1] else planar_tile
    tiles, (image, channel, row, column) = tiling(pixels, y_shape[1], tile), x[1]
    runs = packed and is_aligned and channel == 1 and are_multiples(y_shape[1], image, row, column)
    grid = y_shape[0] * tiles.pixel_tiles * tiles.channel_tiles, 1
    return Launch(kernel, grid, 4, (*images, tiles, *integers), (*constants, *tile, packed, runs), registers)


@triton.jit
def output_tile(
    target: tl.tuple, tiles: tl.tuple, PIXELS: tl.constexpr, CHANNELS: tl.constexpr, PACKED: tl.constexpr
) -> tl.tuple:
    """The rows and columns of this program's outputs, and the tile that `pixels_at` takes."""
    image, pixel, is_pixel, first = tile_of(tiles, PIXELS, CHANNELS, PACKED)
    row, column = split(pixel, target.width, target.per_width)
    channel = (first + tl.arange(0, CHANNELS))[None, :]
    return row, column, (image, is_pixel, channel, channel < narrow(tiles.channels))


@triton.jit
def pixels_at(
    array: tl.tensor,
    layout: tl.tuple,
    tile: tl.tuple,
    row: tl.tensor,
    column: tl.tensor,
    PACKED: tl.constexpr,
    RUNS: tl.constexpr,
) -> tl.tuple:
    """Addresses, and a mask that leaves out what is not in the image."""
    image, is_pixel, channel, is_channel = tile
    starts = array + (offset(image, layout.image_stride) + offset(channel, layout.channel_stride))
    inside = is_pixel & is_below(row, layout.height) & is_below(column, layout.width)
    return tile_at(
        starts,
        offset(row, layout.row_stride) + offset(column, layout.column_stride),
        inside,
        is_channel,
        PACKED,
        RUNS,
    )


@triton.jit
def read_pixels(
    x: tl.tensor,
    source: tl.tuple,
    tile: tl.tuple,
    row: tl.tensor,
    column: tl.tensor,
    PACKED: tl.constexpr,
    RUNS: tl.constexpr,
) -> tl.tensor:
    addresses, mask = pixels_at(x, source, tile, row, column, PACKED, RUNS)
    return read_number(addresses, mask)


@triton.jit
def write_pixels(
    y: tl.tensor,
    target: tl.tuple,
    tile: tl.tuple,
    row: tl.tensor,
    column: tl.tensor,
    values: tl.tensor,
    PACKED: tl.constexpr,
    RUNS: tl.constexpr,
) -> None:
    addresses, mask = pixels_at(y, target, tile, row, column, PACKED, RUNS)
    write_number(addresses, values, mask)
