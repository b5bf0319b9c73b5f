"""The gradients of a grid's samples, in three jobs.

The first visits each sample, for the gradient by its place and for its cell. The second sorts each image's
samples by cell. The third adds up each cell's, and hands the sums to its four pixels.
"""

from typing import Any

import numpy as np

from samebits.ops.sampling import formulas
from samebits.ops.sampling.cpu.lanes import is_below, read_lanes, write_lanes
from samebits.ops.sampling.cpu.places import ALONG, DOWN, FREE, LEFT, TOP, X_SLOPE, Y_SLOPE, corners, locate
from samebits.ops.sampling.params import LANES, PIECE
from samebits.runtime.cpu import team
from samebits.runtime.cpu.formulas import compiled
from samebits.runtime.cpu.memory import read, size_of, write, zeros
from samebits.runtime.cpu.simd import convert, fma, folded, minimum, nan_unless, one_nan, truncate
from samebits.runtime.cpu.squares import transpose_square

# Bytes into a sample's entry: its offset in the incoming gradient, its cell or -1, and its two fractions.
_OFFSET, _CELL, FRACTIONS = 0, 8, 12
_INT32 = np.int32(0)

_rises = compiled(formulas.rises)


@team.shared
def visit_samples(plan: Any, arrays: Any, index: int, scratch: int) -> None:
    """A sample's lanes wait in the scratch memory from one group of channels to the next.

    The plan's `channels` is 0 if they need not be read. Cells count from above and left of the first pixel.
    """
    like, sampling, x_strides, grid_strides, together, parts, strides, channels = plan
    blank, image, first = zeros(like, LANES), index // parts, index % parts * together
    size, sample = size_of(blank), image * sampling.samples + first
    count = locate(
        like, sampling, arrays[1] + image * grid_strides.image, grid_strides, first, together, scratch
    )
    entries, step = arrays[4] + sample * (FRACTIONS + 2 * size), FRACTIONS + 2 * size
    row, column = image * strides.image + first // sampling.columns * strides.row, first % sampling.columns
    for at in range(count):
        own, entry = scratch + at * size, entries + at * step
        left, top = truncate(read(like, own + LEFT)) + 1, truncate(read(like, own + TOP)) + 1
        reads = is_below(left, sampling.width + 1) * is_below(top, sampling.height + 1)
        write(entry + _OFFSET, row + column * strides.column)
        write(entry + _CELL, convert((top * (sampling.width + 1) + left + 1) * reads - 1, _INT32))
        write(entry + FRACTIONS, read(like, own + ALONG))
        write(entry + FRACTIONS + size, read(like, own + DOWN))
        column += 1
        if column == sampling.columns:
            row, column = row + strides.row, 0

    for channel in range(0, channels, LANES):
        x, rest = arrays[0] + image * x_strides.image + channel * x_strides.channel, channels - channel
        for at in range(count):
            own, entry, sums = (
                scratch + at * size,
                entries + at * step,
                scratch + FREE + 2 * LANES * size * at,
            )
            grad = arrays[3] + channel * strides.channel + read(index, entry + _OFFSET)
            values = read_lanes(blank, grad, strides.channel, rest * (read(_INT32, entry + _CELL) >= 0))
            left, top = truncate(read(like, own + LEFT)), truncate(read(like, own + TOP))
            a, b, c, d = corners(blank, sampling, x, x_strides, left, top, rest)
            along, down = convert(read(like, own + ALONG), blank), convert(read(like, own + DOWN), blank)
            x_rise, y_rise = _rises(a, b, c, d, along, down)
            by_x = fma(values, x_rise, read(blank, sums) if channel else blank)
            by_y = fma(values, y_rise, read(blank, sums + size * LANES) if channel else blank)
            write(sums, by_x)
            write(sums + size * LANES, by_y)
            if rest <= LANES:
                is_known, result = (along == along) & (down == down), arrays[2] + 2 * size * (sample + at)
                by_x = nan_unless(is_known, folded(by_x) * read(like, own + X_SLOPE) + blank)
                by_y = nan_unless(is_known, folded(by_y) * read(like, own + Y_SLOPE) + blank)
                write_lanes(one_nan(by_x), result, 0, 1)
                write_lanes(one_nan(by_y), result + size, 0, 1)


@team.shared
def sort_samples(plan: Any, arrays: Any, image: int, scratch: int) -> None:
    """By counting. A cell's count goes two words on, into zeros, and so ends as the next cell's start."""
    (samples, cells, step), words = plan, zeros(_INT32, 4)  # two of which cover an entry
    entries, starts = arrays[0] + image * samples * step, arrays[1] + 4 * image * (cells + 2)
    for sample in range(samples):
        cell = read(_INT32, entries + sample * step + _CELL)
        write(starts + 4 * cell + 8, convert(read(_INT32, starts + 4 * cell + 8) + (cell >= 0), _INT32))
    for counter in range(starts + 4, starts + 4 * (cells + 2), 4):
        write(counter, convert(read(_INT32, counter) + read(_INT32, counter - 4), _INT32))
    for sample in range(samples):
        cell = read(_INT32, entries + sample * step + _CELL)
        if cell >= 0:
            place = read(_INT32, starts + 4 * cell + 4)
            write(starts + 4 * cell + 4, convert(place + 1, _INT32))
            source, target = entries + sample * step, arrays[2] + (image * samples + place) * step
            write(target, read(words, source))
            write(target + step - 16, read(words, source + step - 16))


@team.shared
def sum_tiles(plan: Any, arrays: Any, index: int, scratch: int) -> None:
    """A task adds up some channels of a tile of pixels, in scratch memory with a margin of one pixel."""
    like, sampling, channel_stride, target, cells, rows, columns, down_tiles, along_tiles, groups = plan
    blank, top, left = (
        zeros(like, LANES),
        index // along_tiles % down_tiles * rows,
        index % along_tiles * columns,
    )
    plane, size = index // (along_tiles * down_tiles), size_of(blank)
    image, channel = plane // groups, plane % groups * LANES
    rows, columns = minimum(rows, sampling.height - top), minimum(columns, sampling.width - left)
    pixel, line, step = size * LANES, size * LANES * (columns + 2), FRACTIONS + 2 * size
    grad, rest = arrays[0] + channel * channel_stride, sampling.channels - channel
    entries, starts = arrays[1] + image * sampling.samples * step, arrays[2] + 4 * image * (cells + 2)
    for own in range(scratch, scratch + line * (rows + 2), pixel):
        write(own, blank)

    for row in range(rows + 1):
        first = (top + row) * (sampling.width + 1) + left
        place = entries + step * read(_INT32, starts + 4 * first)
        while place < entries + step * read(_INT32, starts + 4 * (first + columns + 1)):
            cell = read(_INT32, place + _CELL)
            end = minimum(entries + step * read(_INT32, starts + 4 * cell + 4), place + step * PIECE)
            a = b = c = d = blank
            entry = place
            while entry < end:
                values = read_lanes(blank, grad + read(index, entry + _OFFSET), channel_stride, rest)
                if sampling.is_nearest:
                    a += values
                else:
                    along = convert(read(like, entry + FRACTIONS), blank)
                    down = convert(read(like, entry + FRACTIONS + size), blank)
                    back, up = 1.0 - along, 1.0 - down
                    a, b = fma(values, up * back, a), fma(values, up * along, b)
                    c, d = fma(values, down * back, c), fma(values, down * along, d)
                entry += step
            own, place = scratch + row * line + (cell - first) * pixel, end
            write(own, read(blank, own) + a)
            write(own + pixel, read(blank, own + pixel) + b)
            write(own + line, read(blank, own + line) + c)
            write(own + line + pixel, read(blank, own + line + pixel) + d)

    result = arrays[3] + image * target.image + channel * target.channel + left * target.column
    turned = columns // LANES * LANES * (target.column == size) * (rest >= LANES)
    for row in range(rows):
        own, to = scratch + (row + 1) * line + pixel, result + (top + row) * target.row
        for column in range(columns):
            values = one_nan(read(blank, own + column * pixel))
            write(own + column * pixel, values)
            write_lanes(values, to + column * target.column, target.channel, rest * (column >= turned))
        for column in range(0, turned, LANES):
            transpose_square(like, own + column * pixel, pixel, to + column * size, target.channel)
