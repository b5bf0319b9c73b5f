"""Samples a grid. A task works out where some samples lie, and then takes them from the channels in turn."""

from typing import Any

from samebits.ops.sampling import formulas
from samebits.ops.sampling.cpu.lanes import is_below, read_lanes, write_lanes
from samebits.ops.sampling.cpu.places import ALONG, DOWN, LEFT, TOP, corners, locate
from samebits.ops.sampling.params import LANES
from samebits.runtime.cpu import team
from samebits.runtime.cpu.formulas import compiled
from samebits.runtime.cpu.memory import read, size_of, zeros
from samebits.runtime.cpu.simd import convert, nan_unless, one_nan, truncate

_blended = compiled(formulas.blended)


@team.shared
def sample_grid(plan: Any, arrays: Any, index: int, scratch: int) -> None:
    like, sampling, strides, grid_strides, together, parts = plan
    blank, image, first = zeros(like, LANES), index // parts, index % parts * together
    size = size_of(blank)
    count = locate(
        like, sampling, arrays[1] + image * grid_strides.image, grid_strides, first, together, scratch
    )
    for channel in range(0, sampling.channels, LANES):
        x, rest = arrays[0] + image * strides.image + channel * strides.channel, sampling.channels - channel
        y = arrays[2] + size * ((image * sampling.channels + channel) * sampling.samples + first)
        for own in range(scratch, scratch + size * count, size):
            left, top = truncate(read(like, own + LEFT)), truncate(read(like, own + TOP))
            along, down = convert(read(like, own + ALONG), blank), convert(read(like, own + DOWN), blank)
            if sampling.is_nearest:
                inside = is_below(left, sampling.width) * is_below(top, sampling.height)
                value = read_lanes(
                    blank, x + top * strides.row + left * strides.column, strides.channel, rest * inside
                )
                value = nan_unless((along == along) & (down == down), value)
            else:
                a, b, c, d = corners(blank, sampling, x, strides, left, top, rest)
                value = _blended(_blended(a, b, along), _blended(c, d, along), down)
            write_lanes(one_nan(value), y + own - scratch, size * sampling.samples, rest)
