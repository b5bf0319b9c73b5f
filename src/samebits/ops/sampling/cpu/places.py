"""Works out where a grid's samples lie, into a task's scratch memory."""

from typing import Any, NamedTuple

from samebits.ops.sampling import formulas
from samebits.ops.sampling.cpu.lanes import is_below, read_lanes
from samebits.ops.sampling.params import LANES
from samebits.runtime.cpu.formulas import compiled
from samebits.runtime.cpu.jit import helper, inlined
from samebits.runtime.cpu.memory import read, size_of, write, zeros
from samebits.runtime.cpu.simd import convert, minimum

MAX_SAMPLES = 1024  # at a time
# Tables of a float for each sample: its first pixel, the fraction past that, and the place's derivative.
LEFT, ALONG, X_SLOPE, TOP, DOWN, Y_SLOPE, FREE = range(0, 7 * 8 * MAX_SAMPLES, 8 * MAX_SAMPLES)

_unnormalized, _reflected, _confined = map(
    compiled, (formulas.unnormalized, formulas.reflected, formulas.confined)
)
_within_reach, _floor, _index_of = map(compiled, (formulas.within_reach, formulas.floor, formulas.index_of))
_nearest_even = compiled(formulas.nearest_even)


class Strides(NamedTuple):
    """In bytes. A grid's channels are its x and y."""

    image: int
    channel: int
    row: int
    column: int


class Sampling(NamedTuple):
    channels: int
    height: int
    width: int
    samples: int  # in an image
    columns: int  # of the grid
    is_nearest: int
    padding: int
    aligned: int


@helper
def locate(
    like: Any, sampling: Sampling, grid: int, strides: Strides, first: int, most: int, scratch: int
) -> int:
    """Returns how many there are. `grid` is the address of one image's."""
    blank, count = zeros(like, LANES), minimum(most, sampling.samples - first)
    size, column = size_of(blank), first % sampling.columns
    grid += first // sampling.columns * strides.row
    for own in range(scratch, scratch + size * count, size):
        write(own + LEFT, read(like, grid + column * strides.column))
        write(own + TOP, read(like, grid + column * strides.column + strides.channel))
        column += 1
        if column == sampling.columns:
            grid, column = grid + strides.row, 0

    inset = convert(sampling.aligned, blank)
    for axis in range(2):
        side, tables = convert(sampling.height if axis else sampling.width, blank), scratch + axis * TOP
        for own in range(tables, tables + size * count, size * LANES):
            place, slope = _unnormalized(read(blank, own), side, inset)
            if sampling.padding == 2:
                place, slope = _reflected(place, slope, side, inset)
            if sampling.padding:
                place, slope = _confined(place, slope, side)
            else:
                place = _within_reach(place, side)
            whole = _nearest_even(place) if sampling.is_nearest else _floor(place)
            write(own + LEFT, _index_of(whole))
            write(own + ALONG, place - whole)
            write(own + X_SLOPE, slope)
    return count


@inlined
def corners(
    blank: Any, sampling: Sampling, x: int, strides: Strides, left: int, top: int, channels: int
) -> Any:
    """A sample's four pixels, row by row. The lanes are channels."""
    upper, lower = channels * is_below(top, sampling.height), channels * is_below(top + 1, sampling.height)
    first, second = is_below(left, sampling.width), is_below(left + 1, sampling.width)
    x += top * strides.row + left * strides.column
    return (
        read_lanes(blank, x, strides.channel, upper * first),
        read_lanes(blank, x + strides.column, strides.channel, upper * second),
        read_lanes(blank, x + strides.row, strides.channel, lower * first),
        read_lanes(blank, x + strides.row + strides.column, strides.channel, lower * second),
    )
