"""Resizes along one axis, from tables of each output's pixels and weights."""

from typing import Any

from samebits.ops.sampling import formulas
from samebits.ops.sampling.cpu.lanes import read_lanes, write_lanes
from samebits.runtime.cpu import team
from samebits.runtime.cpu.formulas import compiled
from samebits.runtime.cpu.memory import read, size_of, write, zeros
from samebits.runtime.cpu.simd import (
    convert,
    divide,
    fma,
    greatest,
    maximum,
    minimum,
    one_nan,
    truncate,
    where,
)

LINES = 16  # in lanes. On an AMD EPYC, 8 are a fifth slower

_nearest_pixel, _position, _clamped = map(
    compiled, (formulas.nearest_pixel, formulas.position, formulas.clamped)
)
_floor, _window, _tent, _cubic = map(
    compiled, (formulas.floor, formulas.window, formulas.tent, formulas.cubic)
)


@team.shared
def list_taps(plan: Any, arrays: Any, index: int, scratch: int) -> None:
    """An output has a row in both tables: a count and its pixels; a total and their weights."""
    (like, single, axis, order, antialias), (pixels, weights) = plan, arrays[:2]
    blank = zeros(like, 1)  # lanes keep their type beside a literal
    size, side = size_of(blank), convert(axis.size, blank)
    for output in range(axis.outputs):
        place = _position(convert(output, blank), convert(axis.scale, blank), convert(axis.half, blank))
        count = order
        if order == 1:
            narrow = zeros(single, 1)
            nearest = _nearest_pixel(
                convert(output, narrow), convert(axis.scale, narrow), convert(axis.half, narrow)
            )
            first = place = convert(nearest, blank)
        elif antialias:
            first, stop = _window(place, convert(axis.support, blank), side)
            count = minimum(maximum(truncate(greatest(stop - first)), 0), axis.taps)
        else:
            place = _clamped(place, side) if order == 2 else place
            first = _floor(place) - (order / 2 - 1)
        row, total = output * (axis.taps + 1), blank
        for tap in range(count):
            pixel = first + convert(tap, blank)
            distance = (pixel - place) * axis.shrink
            weight = (
                _cubic(distance, convert(-0.5 if antialias else -0.75, blank))
                if order == 4
                else _tent(distance)
            )
            write(pixels + 8 * (row + 1 + tap), truncate(greatest(_clamped(pixel, side))))
            write(weights + size * (row + 1 + tap), weight)
            total += weight
        write(pixels + 8 * row, count)
        write(weights + size * row, where(total == 0.0, 1.0, total))


@team.shared
def resize_lines(plan: Any, arrays: Any, index: int, scratch: int) -> None:
    """A task takes `height` outputs of `width` lines. Its lanes stay on some lines for `run` outputs.

    Strides count bytes. A sum starts from `zero`, and ends with it: +0 leaves no -0, and -0 changes nothing.
    """
    zero, (outer, middle, inner, line), row_length, divides, (width, run, height), (along, down) = plan
    start = convert(zero, zeros(zero, LINES))
    size = size_of(start)
    left, top, plane = index % along * width, index // along % down * height, index // (along * down)
    x = arrays[0] + plane // middle.size * outer.x_stride + plane % middle.size * middle.x_stride
    y = arrays[1] + plane // middle.size * outer.y_stride + plane % middle.size * middle.y_stride
    for first in range(top, minimum(top + height, line.size), run):
        for at in range(left, minimum(left + width, inner.size), LINES):
            source, target, rest = x + at * inner.x_stride, y + at * inner.y_stride, inner.size - at
            for output in range(first, first + run):
                pixels, weights = arrays[2] + 8 * output * row_length, arrays[3] + size * output * row_length
                total = start
                for tap in range(1, 1 + read(index, pixels)):
                    pixel = source + read(index, pixels + 8 * tap) * line.x_stride
                    total = fma(
                        read_lanes(start, pixel, inner.x_stride, rest),
                        read(zero, weights + size * tap),
                        total,
                    )
                if divides:
                    total = divide(total, read(zero, weights))
                write_lanes(one_nan(total + start), target + output * line.y_stride, inner.y_stride, rest)
