"""The implicit GEMM: each program sums a tile of pixels by filters, with terms read from the image itself.

`chain` gives each thread runs of four columns and broadcasts the rows, so the tile's columns are whichever
of pixels and filters lie side by side in the result. With pixels as columns, the tile is `ACROSS`.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from samebits.ops.chains.cuda.ending import ended
from samebits.runtime.cuda.fused import add_in_a_branch, as_factors, chain
from samebits.runtime.cuda.indices import is_below, narrow, offset, split
from samebits.runtime.cuda.inputs import read_number
from samebits.runtime.cuda.launch import Kernel
from samebits.runtime.cuda.outputs import write_number
from samebits.runtime.cuda.vectors import tile_at


class Counts(NamedTuple):
    """Those that start with `per` are reciprocals."""

    pixels: int
    terms: int
    has_bias: int
    x_start: int
    w_start: int
    y_start: int
    term_stride: int  # of the weights
    piece_stride: int  # of the result, if each piece has a program of its own
    pixel_tiles: int
    filter_tiles: int
    per_pixel_tiles: int
    per_filter_tiles: int
    per_group: int
    per_height: int
    per_width: int
    per_channels: int
    per_taps: int


@triton.jit
def _spread(values: tl.tensor, AS_COLUMNS: tl.constexpr) -> tl.tensor:
    return values[None, :] if AS_COLUMNS else values[:, None]


@triton.jit
def _all(like: tl.tensor) -> tl.tensor:
    return tl.full(like.shape, 1, tl.int1)


@triton.jit
def _existing(index: tl.tensor, size: tl.tensor, TILE: tl.constexpr, RUNS: tl.constexpr) -> tl.tensor:
    """Lines past the end repeat those of the tile before. If they all read one line, they would queue."""
    return tl.where((index & -4 if RUNS else index) < narrow(size), index, index - TILE)


@triton.jit
def _tap_of(term: tl.tensor, image_axes: tl.tuple) -> tl.tuple:
    """Its channel, its pixel from the first tap's, and the offset of both."""
    height, width, channels, counts = image_axes
    tap, channel = split(term, channels.size, counts.per_channels)
    down, along = split(tap, width.taps, counts.per_taps)
    down, along = down * narrow(height.gap), along * narrow(width.gap)
    pixel = offset(down, height.x_stride) + offset(along, width.x_stride)
    return channel, down, along, pixel + offset(channel, channels.x_stride)


@triton.jit
def _next_tap(
    channel: tl.tensor, down: tl.tensor, along: tl.tensor, image_axes: tl.tuple, DEPTH: tl.constexpr
) -> tl.tuple:
    """The same, `DEPTH` terms on, and how far the offset moves."""
    height, width, channels, _ = image_axes
    row_length = narrow(width.taps) * narrow(width.gap)
    to_channel = offset(DEPTH, channels.x_stride)
    to_column = to_channel - offset(channels.size, channels.x_stride) + offset(width.gap, width.x_stride)
    to_row = to_column - offset(row_length, width.x_stride) + offset(height.gap, height.x_stride)
    ends_tap = channel + DEPTH == narrow(channels.size)
    along = tl.where(ends_tap, along + narrow(width.gap), along)
    ends_row = along == row_length
    return (
        tl.where(ends_tap, 0, channel + DEPTH),
        tl.where(ends_row, down + narrow(height.gap), down),
        tl.where(ends_row, 0, along),
        tl.where(ends_row, to_row, tl.where(ends_tap, to_column, to_channel)),
    )


@Kernel
def multiply_tiles(
    x: tl.tensor,
    w: tl.tensor,
    bias: tl.tensor,
    y: tl.tensor,
    table: tl.tensor,
    residual: tl.tensor,
    outer: tl.tuple,
    group: tl.tuple,
    images: tl.tuple,
    height: tl.tuple,
    width: tl.tuple,
    channels: tl.tuple,
    filters: tl.tuple,
    counts: tl.tuple,
    ending: tl.tuple,
    ENDS: tl.constexpr,
    ACTIVATION: tl.constexpr,
    ACROSS: tl.constexpr,
    TAPS: tl.constexpr,
    X_ALONG: tl.constexpr,
    W_ALONG: tl.constexpr,
    X_RUNS: tl.constexpr,
    W_RUNS: tl.constexpr,
    Y_RUNS: tl.constexpr,
    Y_FLAT: tl.constexpr,
    UNMASKED: tl.constexpr,
    ONE_PIECE: tl.constexpr,
    PIECE: tl.constexpr,
    PIXELS: tl.constexpr,
    FILTERS: tl.constexpr,
    DEPTH: tl.constexpr,
    STAGES: tl.constexpr,
) -> None:
    """`TAPS` is "none" if each output reads one pixel, and "flat" if those are evenly spaced too. Else it is
    "whole" if each `DEPTH` terms share a tap, or "mixed". `Y_FLAT` says that the result is a dense matrix,
    and `UNMASKED` that the terms are a multiple of `DEPTH`, and the result no smaller than a tile.

    `X_ALONG` and `W_ALONG` name the axis whose values are nearest in memory. With `RUNS`, four move at once.
    """
    rest, filter_tile = split(tl.program_id(0), counts.filter_tiles, counts.per_filter_tiles)
    batch, pixel_tile = split(rest, counts.pixel_tiles, counts.per_pixel_tiles)
    outer_at, group_at = split(batch, group.size, counts.per_group)
    x += counts.x_start + offset(outer_at, outer.x_stride) + offset(group_at, group.x_stride)
    w += counts.w_start + offset(outer_at, outer.w_stride) + offset(group_at, group.w_stride)
    y_start = counts.y_start + offset(outer_at, outer.y_stride) + offset(group_at, group.y_stride)
    y += y_start

    pixel = _spread(pixel_tile * PIXELS + tl.arange(0, PIXELS), ACROSS)
    filter_at = _spread(filter_tile * FILTERS + tl.arange(0, FILTERS), not ACROSS)
    is_pixel, is_filter = pixel < narrow(counts.pixels), filter_at < narrow(filters.size)
    x_pixels, w_filters, w_line = is_pixel, is_filter, filter_at
    if UNMASKED:
        x_pixels, w_filters = _all(pixel), _all(filter_at)
        pixel = _existing(pixel, counts.pixels, PIXELS, X_RUNS and X_ALONG == "pixels")
        w_line = _existing(filter_at, filters.size, FILTERS, W_RUNS and W_ALONG == "filters")
    rest, column = split(pixel, width.outputs, counts.per_width)
    image, row = split(rest, height.outputs, counts.per_height)
    top = narrow(height.origin) + row * narrow(height.step)
    left = narrow(width.origin) + column * narrow(width.step)
    x_depth, w_depth = _spread(tl.arange(0, DEPTH), not ACROSS), _spread(tl.arange(0, DEPTH), ACROSS)
    if TAPS == "flat":
        x_first = offset(pixel, width.x_stride)
    else:
        x_first = offset(image, images.x_stride) + offset(top, height.x_stride) + offset(left, width.x_stride)
    x_first += offset(x_depth * (TAPS != "mixed"), channels.x_stride)
    w_first = offset(w_line, filters.w_stride) + offset(w_depth, counts.term_stride)

    start, terms = tl.program_id(1) * PIECE if ONE_PIECE else tl.full((), 0, tl.int32), narrow(counts.terms)
    if ONE_PIECE:
        terms = tl.minimum(terms, start + PIECE)
        y += offset(tl.program_id(1), counts.piece_stride)
    image_axes = height, width, channels, counts
    tap = _tap_of(start, image_axes)
    x += 0 if TAPS == "mixed" else tap[3]
    w += offset(start, counts.term_stride)
    channel, down, along = tap[0], tap[1], tap[2]
    piece = tl.zeros((FILTERS, PIXELS) if ACROSS else (PIXELS, FILTERS), tl.float32)
    total = piece
    # Every instruction here takes a turn from the multiply-adds, so what can be is carried or left out.
    for first in tl.range(start, terms, DEPTH, num_stages=STAGES):
        inside, x_step = x_pixels, x
        if TAPS == "whole":
            inside &= is_below(top + down, height.size) & is_below(left + along, width.size)
        elif TAPS == "mixed":
            own = _tap_of(first + x_depth, image_axes)
            inside &= is_below(top + own[1], height.size) & is_below(left + own[2], width.size)
            x_step = x + own[3]
        x_terms = _all(x_depth) if UNMASKED else x_depth < terms - first
        w_terms = _all(w_depth) if UNMASKED else w_depth < terms - first
        x_at, x_mask = tile_at(x_step, x_first, inside, x_terms, (X_ALONG == "pixels") == ACROSS, X_RUNS)
        w_at, w_mask = tile_at(w, w_first, w_filters, w_terms, (W_ALONG == "terms") == ACROSS, W_RUNS)
        w += offset(DEPTH, counts.term_stride)
        if TAPS == "whole":
            channel, down, along, moved = _next_tap(channel, down, along, image_axes, DEPTH)
            x += moved
        elif TAPS != "mixed":
            x += offset(DEPTH, channels.x_stride)
        x_tile, w_tile = as_factors(read_number(x_at, x_mask), x), as_factors(read_number(w_at, w_mask), w)
        piece = chain(w_tile, x_tile, piece) if ACROSS else chain(x_tile, w_tile, piece)
        if not ONE_PIECE:  # noqa: SIM102, since only this test is settled when compiling
            if (first + DEPTH) & (PIECE - 1) == 0:
                total = add_in_a_branch(total, piece)
                piece = tl.zeros_like(piece)

    # Adding +0 to the bias makes a zero +0 as adding it to the sum would.
    biases = bias + (offset(group_at, filters.size) + filter_at)
    added = read_number(biases, is_filter & (counts.has_bias != 0)) + 0.0
    total = piece + added if ONE_PIECE else (total + piece) + added
    if Y_FLAT:  # a thread has many rows, each of which would cost it two divisions
        y_at = offset(pixel, filters.size) + filter_at
    else:
        y_at = offset(image, images.y_stride) + offset(row, height.y_stride) + offset(column, width.y_stride)
        y_at += offset(filter_at, filters.y_stride)
    if ENDS:
        columns = table + (offset(group_at, filters.size) + filter_at), is_filter
        residuals = tile_at(residual + y_start, y_at, is_pixel, is_filter, 1, Y_RUNS)
        total = ended(total, columns, residuals, ending, ACTIVATION)
    y_at, y_mask = tile_at(y, y_at, is_pixel, is_filter, 1, Y_RUNS)
    write_number(y_at, total, y_mask)
