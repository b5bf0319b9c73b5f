"""Either factor of a product as lines of terms, and the ways to bring a piece of those within a tile's reach.

A line is a pixel with its patch of the image, or a filter. Addresses count bytes, and strides values.
"""

from typing import Any, NamedTuple

from samebits.ops.layers.cpu.arrays import entry, set_entry
from samebits.ops.products.cpu.tile import PANEL_BYTES, PANEL_PITCH
from samebits.ops.products.params import PIECE, Axis, Run
from samebits.runtime.cpu.jit import helper, inlined
from samebits.runtime.cpu.memory import read, write
from samebits.runtime.cpu.registers import measures, read_between, register
from samebits.runtime.cpu.simd import WIDTH
from samebits.runtime.cpu.squares import transpose_square

# A table has these for each line.
SOURCE, TARGET, TOP, LEFT, LINE_ENTRIES = 0, 1, 2, 3, 4
RUN_ENTRIES = 8


class Factor(NamedTuple):
    total: int  # of its lines
    start: int
    outer_stride: int
    group_stride: int
    images: Run
    height: Axis
    width: Axis
    channels: int
    channel_stride: int
    is_padded: int
    is_matrix: int


@helper
def locate(lines: Factor, source: int, size: int, first: int, count: int, table: int) -> None:
    """Each line's address, its offset in the result, and the pixel of its first tap."""
    images, height, width = lines.images, lines.height, lines.width
    rest, column = divmod(first, width.outputs)
    image, row = divmod(rest, height.outputs)
    for at in range(0, count * LINE_ENTRIES, LINE_ENTRIES):
        top, left = height.origin + row * height.step, width.origin + column * width.step
        place = image * images.x_stride + top * height.x_stride + left * width.x_stride
        set_entry(table, at + SOURCE, source + size * place)
        place = image * images.y_stride + row * height.y_stride + column * width.y_stride
        set_entry(table, at + TARGET, size * place)
        set_entry(table, at + TOP, top)
        set_entry(table, at + LEFT, left)
        column += 1
        if column == width.outputs:
            column, row = 0, row + 1
            if row == height.outputs:
                row, image = 0, image + 1


@inlined
def tap_at(lines: Factor, term: int, stop: int) -> tuple[int, int, int, int]:
    """Of the terms from `term` that share a tap: how many, their pixel and the first one's offset."""
    tap, channel = divmod(term, lines.channels)
    down, along = divmod(tap, lines.width.taps)
    down, along = down * lines.height.gap, along * lines.width.gap
    offset = down * lines.height.x_stride + along * lines.width.x_stride + channel * lines.channel_stride
    return min(lines.channels - channel, stop - term), down, along, offset


@helper
def list_terms(lines: Factor, size: int, start: int, stop: int, offsets: int) -> None:
    term = start
    while term < stop:
        count, _, _, offset = tap_at(lines, term, stop)
        for step in range(count):
            set_entry(offsets, term - start + step, size * (offset + step * lines.channel_stride))
        term += count


@inlined
def is_inside(axis: Axis, first: int) -> bool:
    """Whether all of a line's taps are."""
    return 0 <= first < axis.size and 0 <= first + (axis.taps - 1) * axis.gap < axis.size


@helper
def gather_rows(like: Any, lines: Factor, table: int, count: int, start: int, stop: int, strip: int) -> None:
    """Copy a piece of `count` lines, padding included, into rows that are twice `PIECE` long."""
    zeros = register(like, 1)
    lanes, size = measures(zeros)
    term, stride = start, lines.channel_stride
    while term < stop:
        length, down, along, offset = tap_at(lines, term, stop)
        for line in range(count):
            row, column = entry(table, line * LINE_ENTRIES + TOP), entry(table, line * LINE_ENTRIES + LEFT)
            inside = 0 <= row + down < lines.height.size and 0 <= column + along < lines.width.size
            source = entry(table, line * LINE_ENTRIES + SOURCE) + size * offset
            target = strip + size * (2 * PIECE * line + term - start)
            for done in range(0, length, lanes):
                at, most = source + size * done * stride, min(length - done, lanes)
                write(target + size * done, read_between(zeros, at, stride, 0, most) if inside else zeros)
        term += length


@helper
def cut_into_runs(like: Any, lines: Factor, table: int, count: int, runs: int) -> int:
    """Runs of columns that lie in one row of pixels and one register. Returns their number."""
    lanes, size = measures(register(like, 1))
    column, found, per_panel = 0, 0, PANEL_BYTES // size
    while column < count:
        in_row = (entry(table, column * LINE_ENTRIES + LEFT) - lines.width.origin) // lines.width.step
        length = min(lanes, lines.width.outputs - in_row, per_panel - column % per_panel, count - column)
        at = found * RUN_ENTRIES
        set_entry(runs, at, entry(table, column * LINE_ENTRIES + SOURCE))
        set_entry(runs, at + 1, column // per_panel * PANEL_PITCH + column % per_panel * size)
        set_entry(runs, at + 2, 0)  # these two are the lanes that lie inside the image
        set_entry(runs, at + 3, length)
        set_entry(runs, at + 4, length)
        set_entry(runs, at + 5, column * LINE_ENTRIES)
        column, found = column + length, found + 1
    return found


@inlined
def lanes_inside(axis: Axis, first: int, length: int) -> tuple[int, int]:
    """Which of `length` outputs read a pixel of the image, if the first of them reads `first`."""
    if first >= 0 and first + (length - 1) * axis.step < axis.size:
        return 0, length
    start = min(max(-(first // axis.step), 0), length)
    return start, max(min((axis.size - 1 - first) // axis.step + 1, length), start)


@helper
def pack_runs(
    like: Any, lines: Factor, table: int, runs: int, count: int, start: int, stop: int, panels: int
) -> None:
    zeros = register(like, 1)
    size, term, stride = measures(zeros)[1], start, lines.width.step * lines.width.x_stride
    while term < stop:
        channels, down, along, offset = tap_at(lines, term, stop)
        for at in range(0, count * RUN_ENTRIES * lines.is_padded, RUN_ENTRIES):
            line = entry(runs, at + 5)
            length = entry(runs, at + 4) if 0 <= entry(table, line + TOP) + down < lines.height.size else 0
            low, high = lanes_inside(lines.width, entry(table, line + LEFT) + along, length)
            set_entry(runs, at + 2, low)
            set_entry(runs, at + 3, high)
        for channel in range(channels):
            source = size * (offset + channel * lines.channel_stride)
            target = panels + (term - start + channel) * PANEL_BYTES
            for at in range(0, count * RUN_ENTRIES, RUN_ENTRIES):
                values = read_between(
                    zeros, source + entry(runs, at), stride, entry(runs, at + 2), entry(runs, at + 3)
                )
                write(target + entry(runs, at + 1), values)
        term += channels


@helper
def pack_transposed(like: Any, lines: Factor, source: int, count: int, depth: int, panels: int) -> None:
    """For a matrix in which each line's terms are adjacent."""
    lanes, size = measures(register(like, 1))
    stride, per_panel = size * lines.width.x_stride, PANEL_BYTES // size
    for first in range(0, -(-count // lanes) * lanes, WIDTH):
        target = panels + first // per_panel * PANEL_PITCH + first % per_panel * size
        line = source + first * stride
        whole = depth - depth % WIDTH if first + WIDTH <= count else 0
        for term in range(0, whole, WIDTH):
            transpose_square(like, line + term * size, stride, target + term * PANEL_BYTES, PANEL_BYTES)
        for term in range(whole, depth):
            for column in range(WIDTH):
                value = read(like, line + column * stride + term * size) if first + column < count else like
                write(target + term * PANEL_BYTES + column * size, value)
