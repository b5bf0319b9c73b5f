"""Cuts a `reduce` into tiles for a GPU, so that neighbouring threads read neighbouring memory."""

from typing import NamedTuple

from samebits.cuda.launch import blocks
from samebits.cuda.vectors import vector_width
from samebits.ops.reduce import MAX_DEPTH

LOADS_IN_FLIGHT = 8  # for each thread
MOST_LANE_DEPTH = 512  # the shallower a lane, the likelier that its sum is seen to be exact
BUSY_WARPS = 4096
MOST_ROUNDS_UNSPLIT = 12  # of loads in flight. Splitting costs a second launch
LEAST_ROUNDS_IN_A_PART = 4


class Lines(NamedTuple):
    """A (matrices, length, channels) view, to be reduced along its length. Outputs count channels fastest."""

    outputs: int
    length: int
    channels: int
    matrix_step: int
    step: int
    channel_step: int


class Tile(NamedTuple):
    outputs: int
    along: int  # lanes for each output
    across: bool  # neighbouring lanes belong to different outputs
    vector: int

    @property
    def warps(self) -> int:
        return self.outputs * self.along // (32 * self.vector)


class Sweep(NamedTuple):
    """How programs share the lines."""

    outputs_per_tile: int
    tiles: int
    parts: int  # of each line
    part_length: int


def lines_of(shape: tuple[int, ...], steps: tuple[int, ...], dim: int) -> Lines:
    (*sizes, channels), (*strides, channel_step) = (*shape, 1)[:3], (*steps, 0)[:3]
    outputs, length, matrix_step, step = sizes[1 - dim] * channels, sizes[dim], strides[1 - dim], strides[dim]
    return Lines(outputs, length, channels, matrix_step, step, channel_step)


def tile_for(lines: Lines, start_is_aligned: bool) -> tuple[Tile, int]:
    """Also how many outputs a tile takes."""
    outputs, length, channels, matrix_step, step, channel_step = lines
    if channels == 1:
        run, gap = outputs, matrix_step  # this many outputs lie at even gaps
    else:
        run, gap = outputs if matrix_step == channels * channel_step else channels, channel_step
    starts = matrix_step * (outputs > channels), channel_step * (channels > 1)
    along = vector_width(start_is_aligned and step == 1, length, *starts)
    if length <= 16 or length <= min(outputs // 128, MOST_LANE_DEPTH):
        return Tile(128, along, False, along), 128
    if run == 1 or step < gap:
        return Tile(4, 32 * along, False, along), 4
    if run <= 16:
        return Tile(4, 64, True, 1), 3 if run == 3 else 4
    across = vector_width(start_is_aligned and gap == 1, run, step, matrix_step * (run < outputs))
    return Tile(32, 32 if across > 1 else 16, True, across), 32


def sweep_for(lines: Lines, tile: Tile, outputs_per_tile: int) -> Sweep:
    tiles, per_round = blocks(lines.outputs, outputs_per_tile), tile.along * LOADS_IN_FLIGHT
    parts, rounds = (
        blocks(lines.length, min(MAX_DEPTH, MOST_LANE_DEPTH * tile.along)),
        lines.length // per_round,
    )
    if rounds > MOST_ROUNDS_UNSPLIT and 4 * tiles * tile.warps < BUSY_WARPS:
        parts = max(parts, min(blocks(BUSY_WARPS, tiles * tile.warps), rounds // LEAST_ROUNDS_IN_A_PART))
    part_length = blocks(blocks(lines.length, parts), per_round) * per_round
    return Sweep(outputs_per_tile, tiles, blocks(lines.length, part_length), part_length)
