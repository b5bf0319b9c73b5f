"""How the CPU's RoIAlign kernels, upright and rotated, read and write pixels and bins.

Lanes run across channels, so each keeps the order of its own sums. Maps and bins are views with the axes
(image or region, y, x, channel).
"""

from typing import Any, NamedTuple

import numpy as np

from samebits.runtime.cpu import memory, simd
from samebits.runtime.cpu.jit import helper, inlined, kernel
from samebits.runtime.cpu.memory import View
from samebits.runtime.cpu.short_floats import from_float16
from samebits.runtime.cpu.squares import transpose_square

LANES = 32  # of adjacent channels. With fewer, the weights take as long as the pixels
FEW_LANES = 8  # of channels at any distance
MAX_TILE_VALUES = 2**17
_AHEAD = 256  # bytes along a plane


class Channels(NamedTuple):
    """Some that take the same lanes."""

    start: int
    stop: int
    width: int
    zero: Any  # lanes, in the type of the arithmetic
    stored: Any  # likewise in that of the maps, which is uint16 for float16
    like: Any  # one of those
    stride: Any  # between the lanes in the maps, or None if they are adjacent


@inlined
def for_channels(visit: Any, job: Any, channels: int, stride: int, number: Any, like: Any) -> bool:
    """Whether each `visit(job, Channels)` held. Planes that lie apart are visited a few at a time."""
    stored = number if like is None else like
    wide = channels - channels % LANES if stride == memory.size_of(memory.zeros(stored, 1)) else 0
    few, holds = channels - channels % FEW_LANES, True
    if wide:
        lanes = memory.zeros(number, LANES), memory.zeros(stored, LANES)
        holds &= visit(job, Channels(0, wide, LANES, *lanes, like, None))
    for first in range(wide, few, FEW_LANES):
        lanes = memory.zeros(number, FEW_LANES), memory.zeros(stored, FEW_LANES)
        holds &= visit(job, Channels(first, first + 1, FEW_LANES, *lanes, like, stride))
    for first in range(few, channels):
        lanes = memory.zeros(number, 1), memory.zeros(stored, 1)
        holds &= visit(job, Channels(first, first + 1, 1, *lanes, like, None))
    return holds


@inlined
def read_pixel(channels: Channels, address: int) -> Any:
    stored, stride = channels.stored, channels.stride
    values = memory.read(stored, address) if stride is None else memory.read_spaced(stored, address, stride)
    return from_float16(values) if channels.like is not None and type(channels.like) is np.uint16 else values


@inlined
def add_to_pixel(channels: Channels, address: int, values: Any) -> None:
    total = read_pixel(channels, address) + values
    if channels.stride is None:
        memory.write(address, total)
    else:
        memory.write_spaced(address, channels.stride, total)


@inlined
def are_finite(values: Any) -> bool:
    return simd.all_of(simd.absolute(values) < np.inf)


@inlined
def divisor_of(samples: int, like: Any) -> Any:
    """What `divided` takes to average a bin."""
    count = max(samples, 1)
    number = simd.convert(count, like)
    return number, simd.divide(simd.convert(1, number), number), count & (count - 1) == 0


@inlined
def divided(lanes: Any, divisor: Any) -> Any:
    count, inverse, inverse_is_exact = divisor
    return lanes * inverse if inverse_is_exact else simd.divide(lanes, count)


@helper
def new_tile(bins: View, counts: tuple[int, int], channels: int, like: np.ndarray) -> np.ndarray:
    """Room for a region's bins with their channels side by side. It has no rows if it would not pay."""
    total, size = counts[0] * counts[1], like.itemsize
    is_planar = bins[3] == size and bins[2] == size * counts[1]
    pays = is_planar and min(total, channels) >= simd.WIDTH and total * channels <= MAX_TILE_VALUES
    return np.empty((total * pays, channels + 16 * (channels > LANES)), like.dtype)  # rows in different sets


@inlined
def bins_of(bins: View, row: int, counts: tuple[int, int], tile: np.ndarray) -> Any:
    """Those of a region, in the tile if there is one."""
    if len(tile):
        return np.int64(tile.ctypes.data), counts[1] * tile.strides[0], tile.strides[0], tile.itemsize
    return bins[0] + row * bins[1], bins[2], bins[3], bins[4]


@inlined
def move_tile(tile: np.ndarray, bins: View, row: int, channels: int, fills: bool) -> None:
    """From a region's bins, or else to them."""
    if len(tile):
        planar, packed = (bins[0] + row * bins[1], bins[4]), (np.int64(tile.ctypes.data), tile.strides[0])
        if fills:
            _transpose(planar, packed, channels, len(tile), tile[0, 0])
        else:
            _transpose(packed, planar, len(tile), channels, tile[0, 0])


@helper
def _transpose(source: Any, target: Any, rows: int, columns: int, like: Any) -> None:
    """Copy a matrix whose rows are dense, given as (address, stride between rows), to its transpose.

    It has at least `WIDTH` of each, and the last squares overlap the ones before.
    """
    size, side, is_tall = memory.size_of(memory.zeros(like, 1)), simd.WIDTH, rows > columns
    long, short = max(rows, columns), min(rows, columns)
    # Blocks of two squares each way use up the cache lines that they touch. More lines at once are slower.
    for first in range(0, short, 2 * side):
        for start in range(0, long, 2 * side):
            for line in range(first, min(first + 2 * side, short), side):
                across, planes = min(line, short - side), target if is_tall else source
                for plane in range(side):
                    memory.prefetch(planes[0] + (across + plane) * planes[1] + start * size + _AHEAD)
                for place in range(start, min(start + 2 * side, long), side):
                    along = min(place, long - side)
                    row, column = (along, across) if is_tall else (across, along)
                    here = source[0] + row * source[1] + column * size
                    there = target[0] + column * target[1] + row * size
                    transpose_square(like, here, source[1], there, target[1])


@kernel
def transpose(source: View, target: View, rows: int, columns: int, like: Any) -> None:
    _transpose(source, target, rows, columns, like)
