"""Samples a grid. A task works out where some samples lie, and then takes them from each channel in turn."""

from typing import Any

from samebits.ops.layers.cpu.arrays import entry, set_entry
from samebits.ops.sampling import formulas
from samebits.runtime.cpu import team
from samebits.runtime.cpu.formulas import compiled
from samebits.runtime.cpu.jit import inlined
from samebits.runtime.cpu.memory import read, write, zeros
from samebits.runtime.cpu.registers import measures
from samebits.runtime.cpu.simd import convert, greatest, nan_unless, one_nan, truncate

MAX_SAMPLES = 1024  # in a task
_ENTRIES = 6  # for a sample: the offsets of its four pixels, and then its two fractions

_unnormalized, _reflected, _clamped = map(
    compiled, (formulas.unnormalized, formulas.reflected, formulas.clamped)
)
_within_reach, _floor, _index_of = map(compiled, (formulas.within_reach, formulas.floor, formulas.index_of))
_nearest_even, _blended = map(compiled, (formulas.nearest_even, formulas.blended))
_OUTSIDE = -(2**62)


@inlined
def _located(coordinate: Any, side: int, options: Any) -> tuple[int, Any]:
    """The first pixel, and the fraction that lies past it."""
    is_nearest, padding, aligned = options
    size, inset = convert(side, coordinate), convert(aligned, coordinate)
    place = _unnormalized(coordinate, size, inset)
    if padding == 2:
        place = _reflected(place, size, inset)
    else:
        place = _clamped(place, size) if padding else _within_reach(place, size)
    whole = _nearest_even(place) if is_nearest else _floor(place)
    return truncate(greatest(_index_of(whole))), place - whole


@inlined
def _pixel(blank: Any, plane: int, offset: int) -> Any:
    return blank if offset == _OUTSIDE else read(blank, plane + offset)


@team.shared
def sample_grid(plan: Any, arrays: Any, index: int, scratch: int) -> None:
    (like, (_, channels, height, width), x_strides, (rows, columns), grid_strides, options, together) = plan
    (x, grid, y), blank, samples = arrays[:3], zeros(like, 1), rows * columns
    size, (image, part) = measures(blank)[1], divmod(index, -(-samples // together))
    first, count = part * together, min(together, samples - part * together)
    for sample in range(count):
        (row, column), own = divmod(first + sample, columns), scratch + 8 * _ENTRIES * sample
        at = grid + size * (image * grid_strides[0] + row * grid_strides[1] + column * grid_strides[2])
        left, along = _located(read(blank, at), width, options)
        top, down = _located(read(blank, at + size * grid_strides[3]), height, options)
        for corner in range(4):
            row, column = top + corner // 2, left + corner % 2
            offset = size * (row * x_strides[2] + column * x_strides[3])
            set_entry(own, corner, offset if 0 <= row < height and 0 <= column < width else _OUTSIDE)
        write(own + 32, along)
        write(own + 40, down)

    for channel in range(channels):
        plane = x + size * (image * x_strides[0] + channel * x_strides[1])
        target = y + size * ((image * channels + channel) * samples + first)
        for sample in range(count):
            own = scratch + 8 * _ENTRIES * sample
            value = _pixel(blank, plane, entry(own, 0))
            along = read(blank, own + 32)
            down = read(blank, own + 40)
            if options[0]:
                value = nan_unless((along == along) & (down == down), value)
            else:
                lower = _blended(
                    _pixel(blank, plane, entry(own, 2)), _pixel(blank, plane, entry(own, 3)), along
                )
                value = _blended(_blended(value, _pixel(blank, plane, entry(own, 1)), along), lower, down)
            write(target + size * sample, one_nan(value))
