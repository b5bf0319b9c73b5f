"""Samples a grid. A task works out where some samples lie, and then takes them from the channels in turn."""

from typing import Any

from samebits.ops.layers.cpu.arrays import entry, set_entry
from samebits.ops.sampling import formulas
from samebits.runtime.cpu import team
from samebits.runtime.cpu.formulas import compiled
from samebits.runtime.cpu.jit import inlined
from samebits.runtime.cpu.memory import read, write, write_spaced, zeros
from samebits.runtime.cpu.registers import measures
from samebits.runtime.cpu.simd import convert, greatest, nan_unless, one_nan, truncate

MAX_SAMPLES = 1024  # in a task
_LANES = 16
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


@inlined
def _take(
    blank: Any, like: Any, x: Any, y: Any, start: int, stop: int, count: int, is_nearest: int, table: int
) -> None:
    """The lanes are adjacent channels. `x` and `y` are each an address, and the bytes between channels."""
    lanes, size = measures(blank)
    for channel in range(start, stop, lanes):
        plane = x[0] + channel * x[1]
        for sample in range(count):
            own = table + 8 * _ENTRIES * sample
            value = _pixel(blank, plane, entry(own, 0))
            along, down = convert(read(like, own + 32), blank), convert(read(like, own + 40), blank)
            if is_nearest:
                value = nan_unless((along == along) & (down == down), value)
            else:
                lower = _blended(
                    _pixel(blank, plane, entry(own, 2)), _pixel(blank, plane, entry(own, 3)), along
                )
                value = _blended(_blended(value, _pixel(blank, plane, entry(own, 1)), along), lower, down)
            write_spaced(y[0] + channel * y[1] + size * sample, y[1], one_nan(value))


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

    grouped = channels - channels % _LANES if x_strides[1] == 1 else 0
    planes = x + size * image * x_strides[0], size * x_strides[1]
    targets = y + size * (image * channels * samples + first), size * samples
    _take(zeros(like, _LANES), like, planes, targets, 0, grouped, count, options[0], scratch)
    _take(blank, like, planes, targets, grouped, channels, count, options[0], scratch)
