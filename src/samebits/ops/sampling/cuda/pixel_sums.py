"""The gradient by a grid's images: each pixel gathers from the sorted lists of its four cells.

A list of several pieces would hold its pixels up. So a launch before them sums those pieces side by side.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from samebits.ops.layers.cuda.planes import output_tile, write_pixels
from samebits.ops.sampling.cuda.sorting import PIECE, list_of, piece_at, piece_of
from samebits.runtime.cuda.formulas import fma
from samebits.runtime.cuda.indices import narrow, offset, quotient
from samebits.runtime.cuda.inputs import read_number
from samebits.runtime.cuda.launch import Kernel
from samebits.runtime.cuda.vectors import tile_at


class Rows(NamedTuple):
    """The incoming gradient, with a row of channels for each sample. Those are numbered through the batch."""

    channels: int  # that can be read
    image_gap: int  # what an image adds to the strides of its samples
    sample_stride: int
    channel_stride: int


class Numbers(NamedTuple):
    """The sections of the scratch memory that holds floats. It starts with any copy of the rows."""

    sums: int  # of each piece, for its four pixels
    fractions: int  # two for each sample
    channels: int  # in a row of the sums or of the copy


@triton.jit
def _sample_at(arrays: tl.tuple, place: tl.tensor, exists: tl.tensor, PACKED: tl.constexpr) -> tl.tuple:
    """Its gradient and its fractions. If it does not exist, zeros, which can change only a zero's sign."""
    order, fractions, starts, stride, is_channel = arrays
    sample = tl.load(order + place, exists, 0)
    addresses, mask = tile_at(starts, offset(sample, stride), exists, is_channel, PACKED, PACKED)
    own = fractions + offset(sample, 2)
    return read_number(addresses, mask), tl.load(own, exists, 0), tl.load(own + 1, exists, 0)


@triton.jit
def _added(total: tl.tensor, sample: tl.tuple, CORNER: tl.constexpr, NEAREST: tl.constexpr) -> tl.tensor:
    """The corners count row by row."""
    values, along, down = sample
    if NEAREST:
        total += values
    else:
        total = fma(
            values, (down if CORNER >= 2 else 1.0 - down) * (along if CORNER % 2 else 1.0 - along), total
        )
    return total


@triton.jit
def _sums_at(
    sums: tl.tuple, piece: tl.tensor, exists: tl.tensor, CORNER: tl.constexpr, PACKED: tl.constexpr
) -> tl.tuple:
    starts, channels, is_channel = sums
    return tile_at(
        starts, offset(piece, 4 * channels) + CORNER * channels, exists, is_channel, PACKED, PACKED
    )


@triton.jit
def _arrays_of(
    grad: tl.tensor,
    order: tl.tensor,
    scratch: tl.tensor,
    rows: tl.tuple,
    numbers: tl.tuple,
    image: tl.tensor,
    channel: tl.tensor,
    PACKED: tl.constexpr,
) -> tl.tuple:
    starts = (
        grad + offset(image, rows.image_gap) + (channel if PACKED else offset(channel, rows.channel_stride))
    )
    return order, scratch + numbers.fractions, starts, rows.sample_stride, channel < narrow(rows.channels)


@Kernel
def sum_pieces(
    grad: tl.tensor,
    words: tl.tensor,
    scratch: tl.tensor,
    sections: tl.tuple,
    sizes: tl.tuple,
    rows: tl.tuple,
    numbers: tl.tuple,
    channel_tiles: tl.tensor,
    NEAREST: tl.constexpr,
    PACKED: tl.constexpr,
    PIECES: tl.constexpr,
    CHANNELS: tl.constexpr,
    AHEAD: tl.constexpr,
) -> None:
    piece = (tl.program_id(0) * PIECES + tl.arange(0, PIECES))[:, None]
    start, length = piece_of(words, sections, sizes, piece)
    longest, order = tl.max(length), words + sections.order
    if longest > 0:
        image = quotient(tl.load(order + start, length > 0, 0), sizes.per_image)
        for tile in range(tl.program_id(1), narrow(channel_tiles), tl.num_programs(1)):
            channel = (tile * CHANNELS + tl.arange(0, CHANNELS))[None, :]
            arrays = _arrays_of(grad, order, scratch, rows, numbers, image, channel, PACKED)
            a = tl.zeros((PIECES, CHANNELS), scratch.dtype.element_ty)
            b, c, d = a, a, a
            for done in range(0, longest, AHEAD):
                for i in tl.static_range(AHEAD):
                    sample = _sample_at(arrays, start + done + i, done + i < length, PACKED)
                    a, b = _added(a, sample, 0, NEAREST), _added(b, sample, 1, NEAREST)
                    c, d = _added(c, sample, 2, NEAREST), _added(d, sample, 3, NEAREST)
            sums, totals = (scratch + numbers.sums + channel, numbers.channels, arrays[4]), (a, b, c, d)
            for corner in tl.static_range(1 if NEAREST else 4):
                addresses, mask = _sums_at(sums, piece, length > 0, corner, PACKED)
                tl.store(addresses, totals[corner], mask)


@triton.jit
def _with_pieces(
    total: tl.tensor,
    sums: tl.tuple,
    sizes: tl.tuple,
    own: tl.tuple,
    longest: tl.tensor,
    CORNER: tl.constexpr,
    PACKED: tl.constexpr,
) -> tl.tensor:
    """With those of a list that has several."""
    if longest > PIECE:
        start, count = own[0], tl.where(own[1] > PIECE, own[1], 0)
        ahead: tl.constexpr = 8 if total.shape[0] * total.shape[1] <= 512 else 4
        for done in range(0, tl.max(count), ahead * PIECE):
            for i in tl.static_range(ahead):
                rank = done + i * PIECE
                addresses, mask = _sums_at(sums, piece_at(start, rank, sizes), rank < count, CORNER, PACKED)
                total += tl.load(addresses, mask, 0)
    return total


@triton.jit
def _next(
    total: tl.tensor,
    arrays: tl.tuple,
    own: tl.tuple,
    rank: tl.tensor,
    CORNER: tl.constexpr,
    NEAREST: tl.constexpr,
    PACKED: tl.constexpr,
) -> tl.tensor:
    """With one more sample of a list that is one piece."""
    exists = (rank < own[1]) & (own[1] <= PIECE)
    return _added(total, _sample_at(arrays, own[0] + rank, exists, PACKED), CORNER, NEAREST)


@Kernel
def sum_pixels(
    grad: tl.tensor,
    words: tl.tensor,
    scratch: tl.tensor,
    result: tl.tensor,
    sections: tl.tuple,
    sizes: tl.tuple,
    rows: tl.tuple,
    numbers: tl.tuple,
    target: tl.tuple,
    tiles: tl.tuple,
    NEAREST: tl.constexpr,
    PACKED: tl.constexpr,
    PIXELS: tl.constexpr,
    CHANNELS: tl.constexpr,
    AHEAD: tl.constexpr,
    TO_PACKED: tl.constexpr,
) -> None:
    """A pixel is corner 3 of the cell above and to its left, and corner 0 of its own."""
    row, column, tile = output_tile(target, tiles, PIXELS, CHANNELS, PACKED)
    image, is_pixel, channel, _ = tile
    width = narrow(target.width) + 1
    cell = (image * (narrow(target.height) + 1) + row) * width + column
    own = list_of(words, sections, cell + width + 1, is_pixel)
    longest = own[1]
    if not NEAREST:
        diagonal, above = (
            list_of(words, sections, cell, is_pixel),
            list_of(words, sections, cell + 1, is_pixel),
        )
        beside = list_of(words, sections, cell + width, is_pixel)
        longest = tl.maximum(tl.maximum(diagonal[1], above[1]), tl.maximum(beside[1], longest))
    longest = tl.max(longest)

    arrays = _arrays_of(grad, words + sections.order, scratch, rows, numbers, image, channel, PACKED)
    total = tl.zeros((PIXELS, CHANNELS), scratch.dtype.element_ty)
    a, b, c, d = total, total, total, total
    for done in range(0, tl.minimum(longest, PIECE), AHEAD):
        for i in tl.static_range(AHEAD):
            if not NEAREST:
                d = _next(d, arrays, diagonal, done + i, 3, NEAREST, PACKED)
                c = _next(c, arrays, above, done + i, 2, NEAREST, PACKED)
                b = _next(b, arrays, beside, done + i, 1, NEAREST, PACKED)
            a = _next(a, arrays, own, done + i, 0, NEAREST, PACKED)

    sums = scratch + numbers.sums + channel, numbers.channels, arrays[4]
    if not NEAREST:
        total = _with_pieces(total + d, sums, sizes, diagonal, longest, 3, PACKED)
        total = _with_pieces(total + c, sums, sizes, above, longest, 2, PACKED)
        total = _with_pieces(total + b, sums, sizes, beside, longest, 1, PACKED)
    total = _with_pieces(total + a, sums, sizes, own, longest, 0, PACKED)
    write_pixels(result, target, tile, row, column, total, TO_PACKED, False)
