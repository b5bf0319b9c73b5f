"""Copies a row of an image with its padding, for a depthwise convolution. The copy is whole cache lines."""

from typing import Any

from samebits.ops.products.cpu.lines import lanes_inside
from samebits.ops.products.params import Axis
from samebits.runtime.cpu.jit import helper, inlined
from samebits.runtime.cpu.memory import prefetch, read, write
from samebits.runtime.cpu.registers import REGISTER_BYTES, measures, own_registers, read_between, register
from samebits.runtime.cpu.squares import transpose

LINE = 64
LINE_REGISTERS = LINE // REGISTER_BYTES


@inlined
def copy_channels(
    like: Any, width: Axis, length: int, source: int, channels: Any, ahead: int, target: int
) -> None:
    """A line for each pixel. `channels` is a count, 0 in the padding, and a stride. The next is `ahead`."""
    zeros, (count, stride) = register(like, LINE_REGISTERS), channels
    lanes, size = measures(zeros)
    start = min(max(-width.origin, 0), length)
    stop = max(min(width.size - width.origin, length), start) if count else start
    for at in range(start):
        write(target + at * LINE, zeros)
    for at in range(stop, length):
        write(target + at * LINE, zeros)
    source, target = source + size * (width.origin + start) * width.x_stride, target + start * LINE
    if count == lanes and stride == 1:
        for at in range(stop - start):
            prefetch(source + size * at * width.x_stride + ahead)
            write(target + at * LINE, read(zeros, source + size * at * width.x_stride))
    elif count == lanes and width.x_stride == 1:
        transpose(like, (source, size * stride), (target, LINE), lanes, stop - start)
    else:
        gather_lines(like, source, (width.x_stride, stride), stop - start, count, target)


@helper
def gather_lines(like: Any, source: int, strides: Any, lines: int, count: int, target: int) -> None:
    """Of `count` values each, in as few registers as hold them. `strides` lead to the next line and value."""
    own_registers()
    zeros = register(like, 1)
    lanes, size = measures(zeros)
    for first in range(0, count, lanes):
        for line in range(lines):
            address = source + size * (line * strides[0] + first * strides[1])
            values = read_between(zeros, address, strides[1], 0, min(count - first, lanes))
            write(target + line * LINE + size * first, values)


@inlined
def copy_pixels(like: Any, width: Axis, length: int, source: int, is_inside: bool, target: int) -> None:
    """Of one channel: `length` lines for each place in a stride."""
    zeros = register(like, 1)
    lanes, size = measures(zeros)
    for phase in range(width.step):
        start, stop = lanes_inside(width, width.origin + phase, length * LINE // size * is_inside)
        for at in range(0, length * LINE // size, lanes):
            low, high = min(max(start - at, 0), lanes), min(max(stop - at, 0), lanes)
            address = source + size * (width.origin + phase + at * width.step) * width.x_stride
            write(target, read_between(zeros, address, width.step * width.x_stride, low, high))
            target += REGISTER_BYTES
