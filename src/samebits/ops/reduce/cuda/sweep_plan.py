"""Cuts a `reduce` into tiles for a GPU, so that neighbouring threads read neighbouring memory."""

from typing import NamedTuple

from samebits.ops.reduce.params import MAX_DEPTH
from samebits.runtime.cuda.launch import blocks
from samebits.runtime.cuda.vectors import vector_width

LOADS_IN_FLIGHT = 8  # for each thread
MAX_LANE_DEPTH = 512  # the shallower a lane, the likelier that its sum is seen to be exact
BUSY_WARPS = 4096
MAX_ROUNDS_UNSPLIT = 12  # of loads in flight. Splitting costs a second launch
MIN_ROUNDS_IN_A_PART = 4
MANY_SHORT_LINES = 2**16


class Lines(NamedTuple):
    """A (matrices, length, channels) view, to be reduced along its length. Outputs count channels fastest."""

    outputs: int
    length: int
    channels: int
    matrix_stride: int
    stride: int
    channel_stride: int


class Tile(NamedTuple):
    outputs: int
    along: int  # lanes for each output
    across: bool  # neighbouring lanes belong to different outputs
    vector: int
    loads: int  # in flight, for each lane
    warps: int


def _tile(outputs: int, along: int, across: bool, vector: int) -> Tile:
    return Tile(outputs, along, across, vector, LOADS_IN_FLIGHT, outputs * along // (32 * vector))


class Sweep(NamedTuple):
    """How programs share the lines."""

    outputs_per_tile: int
    tiles: int
    parts: int  # of each line
    part_length: int


def lines_of(shape: tuple[int, ...], strides: tuple[int, ...], dim: int) -> Lines:
    (*sizes, channels), (*outer, channel_stride) = (*shape, 1)[:3], (*strides, 0)[:3]
    outputs, length, matrix_stride, stride = sizes[1 - dim] * channels, sizes[dim], outer[1 - dim], outer[dim]
    return Lines(outputs, length, channels, matrix_stride, stride, channel_stride)


def tile_for(lines: Lines, start_is_aligned: bool) -> tuple[Tile, int]:
    """Also how many outputs a tile takes."""
    outputs, length, channels, matrix_stride, stride, channel_stride = lines
    if channels == 1:
        run, gap = outputs, matrix_stride  # this many outputs lie at even gaps
    else:
        run, gap = outputs if matrix_stride == channels * channel_stride else channels, channel_stride
    starts = matrix_stride if outputs > channels else 0, channel_stride if channels > 1 else 0
    along = vector_width(start_is_aligned and stride == 1, length, *starts)
    across = vector_width(start_is_aligned and gap == 1, run, stride, matrix_stride if run < outputs else 0)
    if length <= 16 and outputs >= MANY_SHORT_LINES:
        return Tile(512, 1, True, across, 4, 4), 512
    if length <= 16 or length <= min(outputs // 128, MAX_LANE_DEPTH):
        return _tile(128, along, False, along), 128
    if run == 1 or stride < gap:
        return _tile(4, 32 * along, False, along), 4
    if run <= 16:
        return _tile(4, 64, True, 1), 3 if run == 3 else 4
    return _tile(32, 32 if across > 1 else 16, True, across), 32


def sweep_for(lines: Lines, tile: Tile, outputs_per_tile: int) -> Sweep:
    tiles, per_round = blocks(lines.outputs, outputs_per_tile), tile.along * tile.loads
    parts, rounds = (
        blocks(lines.length, min(MAX_DEPTH, MAX_LANE_DEPTH * tile.along)),
        lines.length // per_round,
    )
    if rounds > MAX_ROUNDS_UNSPLIT and 4 * tiles * tile.warps < BUSY_WARPS:
        parts = max(parts, min(blocks(BUSY_WARPS, tiles * tile.warps), rounds // MIN_ROUNDS_IN_A_PART))
    part_length = blocks(blocks(lines.length, parts), per_round) * per_round
    return Sweep(outputs_per_tile, tiles, blocks(lines.length, part_length), part_length)
