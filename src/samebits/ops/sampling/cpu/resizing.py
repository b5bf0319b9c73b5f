"""Resizes along one axis, from tables of each output's pixels and weights."""

from typing import Any

from samebits.ops.sampling import formulas
from samebits.runtime.cpu import team
from samebits.runtime.cpu.formulas import compiled
from samebits.runtime.cpu.jit import inlined
from samebits.runtime.cpu.memory import read, write, zeros
from samebits.runtime.cpu.registers import measures, read_between, register, write_first
from samebits.runtime.cpu.simd import convert, divide, fma, greatest, one_nan, truncate, where

_nearest_pixel, _position, _clamped = map(
    compiled, (formulas.nearest_pixel, formulas.position, formulas.clamped)
)
_floor, _window, _tent, _cubic = map(
    compiled, (formulas.floor, formulas.window, formulas.tent, formulas.cubic)
)


@team.shared
def list_taps(plan: Any, arrays: Any, index: int, scratch: int) -> None:
    """An output has a row in both tables: a count and its pixels' offsets; a total and their weights."""
    (like, single, axis, order, antialias, stride), (offsets, weights) = plan, arrays[:2]
    blank = zeros(like, 1)  # lanes keep their type beside a literal
    size, side = measures(blank)[1], convert(axis.size, blank)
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
            count = min(max(truncate(greatest(stop - first)), 0), axis.taps)
        else:
            place = _clamped(place, side) if order == 2 else place
            first = _floor(place) - (order / 2 - 1)
        row, total = output * (axis.taps + 1), blank
        for tap in range(count):
            pixel = first + float(tap)
            distance = (pixel - place) * axis.shrink
            weight = (
                _cubic(distance, convert(-0.5 if antialias else -0.75, blank))
                if order == 4
                else _tent(distance)
            )
            write(offsets + 8 * (row + 1 + tap), size * stride * truncate(greatest(_clamped(pixel, side))))
            write(weights + size * (row + 1 + tap), weight)
            total += weight
        write(offsets + 8 * row, count)
        write(weights + size * row, where(total == 0.0, 1.0, total))


@inlined
def _filtered(blank: Any, like: Any, source: Any, offsets: int, weights: int, antialias: bool) -> Any:
    """`source` is an address, the stride between lanes, and how many of those there are."""
    total, size = blank * -1.0, measures(blank)[1]
    for tap in range(1, 1 + read(source[0], offsets)):
        values = read_between(blank, source[0] + read(source[0], offsets + 8 * tap), source[1], 0, source[2])
        total = fma(values, read(like, weights + size * tap), total)
    return one_nan(divide(total, read(like, weights)) if antialias else total)


@team.shared
def resize_lines(plan: Any, arrays: Any, index: int, scratch: int) -> None:
    """A task takes a part of the inner axis' lines, in lanes if those are adjacent in the result."""
    like, (outer, middle, inner, line), taps, antialias, together = plan
    x, y, offsets, weights = arrays[:4]
    blank, one = register(like, 1), zeros(like, 1)
    (lanes, size), across = measures(blank), inner.y_stride == 1
    rest, part = divmod(index, -(-(line.size if across else inner.size) // together))
    first, second = divmod(rest, middle.size)
    x += size * (first * outer.x_stride + second * middle.x_stride)
    y += size * (first * outer.y_stride + second * middle.y_stride)
    for each in range(part * together, min((part + 1) * together, line.size if across else inner.size)):
        if across:
            row, target = each * (taps + 1), y + size * each * line.y_stride
            for at in range(0, inner.size, lanes):
                source = x + size * at * inner.x_stride, inner.x_stride, min(inner.size - at, lanes)
                values = _filtered(blank, like, source, offsets + 8 * row, weights + size * row, antialias)
                write_first(target + size * at, values, source[2])
        else:
            start, target = x + size * each * inner.x_stride, y + size * each * inner.y_stride
            for output in range(line.size):
                row = output * (taps + 1)
                value = _filtered(
                    one, like, (start, 1, 1), offsets + 8 * row, weights + size * row, antialias
                )
                write(target + size * output * line.y_stride, value)
