"""Products in which each thread walks its own terms: depthwise convolutions, and all of float64."""

from typing import NamedTuple

import triton
import triton.language as tl

from samebits.ops.products.params import PIECE, Product
from samebits.runtime.cuda.fused import as_factors, fma
from samebits.runtime.cuda.indices import is_below, narrow, offset, reciprocal, split
from samebits.runtime.cuda.inputs import read_number
from samebits.runtime.cuda.launch import Kernel, Launch, blocks
from samebits.runtime.cuda.outputs import write_number
from samebits.runtime.cuda.vectors import are_multiples, tile_at

# Pixels and channels of the result, then warps.
PLANAR_TILE = 256, 1, 2
PACKED_TILES = (64, 32, 4), (64, 16, 4)  # the second for channels that the first does not divide
GENERAL_TILE = 32, 32, 4
UNROLLED_SIDES = 3, 5, 7


class _Counts(NamedTuple):
    pixels: int
    planes: int  # the channels of the result
    has_bias: int
    x_start: int
    w_start: int
    y_start: int
    pixel_tiles: int
    plane_tiles: int
    per_height: int
    per_width: int


def direct(product: Product, has_bias: bool, x_is_aligned: bool) -> Launch:
    _, group, images, height, width, _, filters = product[:7]
    side = width.taps if product.is_depthwise and height.taps == width.taps in UNROLLED_SIDES else 0
    packed = product.is_depthwise and group.x_stride == group.y_stride == 1
    packed_tile = PACKED_TILES[group.size % PACKED_TILES[0][1] > 0]
    pixels, planes, warps = packed_tile if packed else PLANAR_TILE if product.is_depthwise else GENERAL_TILE
    strides = [each.x_stride for each in (images, height, width)] + [product.x_start, group.size]
    runs = packed and x_is_aligned and are_multiples(*strides)
    count = group.size * filters.size
    tiles = blocks(product.pixels, pixels), blocks(count, planes)
    sides = reciprocal(height.outputs), reciprocal(width.outputs)
    counts = _Counts(product.pixels, count, int(has_bias), *product[7:], *tiles, *sides)
    grid = tiles[0] * tiles[1] * product.outer.size, 1
    return Launch(_walk_terms, grid, warps, (*product[:7], counts), (side, runs, PIECE, pixels, planes))


@triton.jit
def _tap(place: tl.tuple, down: tl.tensor, along: tl.tensor) -> tl.tuple:
    """The offsets of a tap in the image and the weights, and which outputs find it inside the image."""
    height, width, top, left = place
    row, column = top + down * narrow(height.gap), left + along * narrow(width.gap)
    inside = is_below(row, height.size) & is_below(column, width.size)
    x_tap = down * (height.gap.to(tl.int64) * height.x_stride) + along * (
        width.gap.to(tl.int64) * width.x_stride
    )
    return x_tap, down * height.w_stride.to(tl.int64) + along * width.w_stride.to(tl.int64), inside


@Kernel
def _walk_terms(
    x: tl.tensor,
    w: tl.tensor,
    bias: tl.tensor,
    y: tl.tensor,
    outer: tl.tuple,
    group: tl.tuple,
    images: tl.tuple,
    height: tl.tuple,
    width: tl.tuple,
    channels: tl.tuple,
    filters: tl.tuple,
    counts: tl.tuple,
    SIDE: tl.constexpr,
    RUNS: tl.constexpr,
    PIECE: tl.constexpr,
    PIXELS: tl.constexpr,
    PLANES: tl.constexpr,
) -> None:
    """`SIDE` is that of a square depthwise kernel, to be unrolled, or 0."""
    program = tl.program_id(0)
    pixel_tiles = narrow(counts.pixel_tiles)
    plane_tiles = narrow(counts.plane_tiles)
    outer_at, tile = program // (pixel_tiles * plane_tiles), program % (pixel_tiles * plane_tiles)
    if PLANES == 1:  # neighbouring programs read neighbouring memory
        pixel_tile, plane_tile = tile % pixel_tiles, tile // pixel_tiles
    else:
        pixel_tile, plane_tile = tile // plane_tiles, tile % plane_tiles
    pixel = (pixel_tile * PIXELS + tl.arange(0, PIXELS))[:, None]
    plane = (plane_tile * PLANES + tl.arange(0, PLANES))[None, :]
    is_plane = plane < narrow(counts.planes)
    is_pixel = pixel < narrow(counts.pixels)
    AXIS: tl.constexpr = PLANES > 1
    group_at = plane if SIDE else plane // narrow(filters.size)
    filter_at = plane - group_at * (1 if SIDE else narrow(filters.size))
    rest, column = split(pixel, width.outputs, counts.per_width)
    image, row = split(rest, height.outputs, counts.per_height)
    top = narrow(height.origin) + row * narrow(height.step)
    left = narrow(width.origin) + column * narrow(width.step)

    x += counts.x_start + offset(outer_at, outer.x_stride)
    x_first = offset(image, images.x_stride) + offset(top, height.x_stride) + offset(left, width.x_stride)
    x_first += offset(group_at, group.x_stride)
    w += counts.w_start + offset(outer_at, outer.w_stride)
    w += offset(group_at, group.w_stride) + offset(filter_at, filters.w_stride)
    added = read_number(bias + plane.to(tl.int64) * counts.has_bias, is_plane & (counts.has_bias != 0))
    piece = tl.zeros((PIXELS, PLANES), added.dtype)
    total, place = piece, (height, width, top, left)
    if SIDE:
        for tap in tl.static_range(SIDE * SIDE):
            x_tap, w_tap, inside = _tap(place, tap // SIDE, tap % SIDE)
            x_at, x_mask = tile_at(x + x_tap, x_first, is_pixel & inside, is_plane, AXIS, RUNS)
            piece = fma(read_number(x_at, x_mask), as_factors(read_number(w + w_tap, is_plane), w), piece)
    else:
        taken = 0
        for tap in range(narrow(height.taps) * narrow(width.taps)):
            x_tap, w_tap, inside = _tap(place, tap // narrow(width.taps), tap % narrow(width.taps))
            for _ in range(narrow(channels.size)):
                x_at, x_mask = tile_at(x + x_tap, x_first, is_pixel & inside, is_plane, AXIS, RUNS)
                piece = fma(read_number(x_at, x_mask), as_factors(read_number(w + w_tap, is_plane), w), piece)
                x_tap, w_tap, taken = x_tap + channels.x_stride, w_tap + channels.w_stride, taken + 1
                if taken % PIECE == 0:
                    total += piece
                    piece = tl.zeros_like(piece)

    y += counts.y_start + offset(outer_at, outer.y_stride)
    y_at = offset(image, images.y_stride) + offset(row, height.y_stride) + offset(column, width.y_stride)
    y_at += offset(group_at, group.y_stride) + offset(filter_at, filters.y_stride)
    y_at, mask = tile_at(y, y_at, is_pixel, is_plane, AXIS, RUNS)
    write_number(y_at, (total + piece) + added, mask)
