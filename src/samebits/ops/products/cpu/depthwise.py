"""Depthwise convolutions. A task copies some rows, padding and all, and sums from the copy.

The lanes are channels, transposed on the way in and out if need be. With few planes they are pixels instead.
Either way each tap is then a fixed offset, and several lines of lanes share each load of a weight.
"""

from typing import Any, NamedTuple

from samebits.ops.layers.cpu.arrays import ZEROS, entry, set_entry
from samebits.ops.products.cpu.padded_rows import (
    LINE,
    LINE_REGISTERS,
    copy_channels,
    copy_pixels,
    gather_lines,
)
from samebits.ops.products.params import PIECE, Axis, Product, Run
from samebits.runtime.cpu import team
from samebits.runtime.cpu.jit import helper, inlined
from samebits.runtime.cpu.memory import read, write
from samebits.runtime.cpu.registers import measures, read_between, register, write_first
from samebits.runtime.cpu.simd import convert, fma, one_nan
from samebits.runtime.cpu.squares import transpose

USUAL_BYTES = 2**17  # of the copied rows
MAX_BYTES = team.SCRATCH_BYTES // 2
VALUES_PER_TASK = 2**16

# Where a task keeps what. A row of sums to transpose is no longer than a third of the copied rows' room.
_OFFSETS, _BIAS, _WEIGHTS = 0, 8 * PIECE, 8 * PIECE + LINE
_ROWS = _WEIGHTS + PIECE * LINE
_SUMS = _ROWS + MAX_BYTES + LINE


class Windows(NamedTuple):
    group: Run
    images: Run
    height: Axis
    width: Axis
    x_start: int
    w_start: int
    y_start: int
    is_packed: int  # the lanes are channels
    rows: int  # of the result, in a task
    channels: int  # likewise
    length: int  # of a copied row, or of each of its phases, in lines
    pitch: int  # of a copied row, in bytes


def job(product: Product, size: int, threads: int) -> team.Job | None:
    """None leaves an unusual one to the GEMM."""
    _, group, images, height, width = product[:5]
    is_usual = 0 < product.taps <= PIECE and min(height.gap, width.gap) >= 0
    if not is_usual or 1 not in (group.y_stride, width.y_stride):
        return None
    across, down = (width.taps - 1) * width.gap, (height.taps - 1) * height.gap + 1
    lanes, length = LINE // size, (width.outputs - 1) * width.step + across + 1
    is_packed = group.y_stride == 1 or (group.size >= lanes and max(down, 3) * length * LINE <= MAX_BYTES)
    if not is_packed:
        length = -(-width.outputs // lanes) + -(-(across // width.step) // lanes)
    pitch = length * LINE * (1 if is_packed else width.step)
    if down * pitch > MAX_BYTES:
        return None
    rows = min(max((max(USUAL_BYTES // pitch, 3 * down) - down) // height.step, 0) + 1, height.outputs)
    rows = min(rows, (MAX_BYTES // pitch - down) // height.step + 1)
    bands, unit = -(-height.outputs // rows), lanes if is_packed else 1
    rows = -(-height.outputs // bands)
    fair = -(-group.size * images.size * bands // (4 * threads))
    channels = -(-min(max(VALUES_PER_TASK // (rows * width.outputs), 1), fair) // unit) * unit
    windows = Windows(
        group, images, height, width, *product[7:], int(is_packed), rows, channels, length, pitch
    )
    return _convolve_rows((ZEROS[size], windows), images.size * bands * -(-group.size // channels), threads)


@inlined
def _sum_lanes(zeros: Any, taps: Any, source: Any, target: Any, lines: int, lanes: int) -> None:
    """`taps` is their count, the table of their offsets, and the address of the bias, before the weights."""
    count, offsets, biases = taps
    for line in range(0, lines, 5):
        last = min(line + 4, lines - 1)  # lines past the end repeat it
        second, third, fourth = min(line + 1, last), min(line + 2, last), min(line + 3, last)
        a = b = c = d = e = zeros
        for tap in range(count):
            at, weight = source[0] + entry(offsets, tap), read(zeros, biases + (tap + 1) * LINE)
            a = fma(read(zeros, at + line * source[1]), weight, a)
            b = fma(read(zeros, at + second * source[1]), weight, b)
            c = fma(read(zeros, at + third * source[1]), weight, c)
            d = fma(read(zeros, at + fourth * source[1]), weight, d)
            e = fma(read(zeros, at + last * source[1]), weight, e)
        bias = read(zeros, biases)
        write_first(target[0] + line * target[1], one_nan(a + bias), lanes)
        write_first(target[0] + second * target[1], one_nan(b + bias), lanes)
        write_first(target[0] + third * target[1], one_nan(c + bias), lanes)
        write_first(target[0] + fourth * target[1], one_nan(d + bias), lanes)
        write_first(target[0] + last * target[1], one_nan(e + bias), lanes)


@helper
def _sum_lines(like: Any, taps: int, scratch: int, source: Any, target: Any, lines: int, count: int) -> None:
    """Of `count` lanes each. `source` and `target` are each an address, and the bytes from line to line."""
    wide, narrow = register(like, LINE_REGISTERS), register(like, 1)
    (lanes, size), offsets = measures(wide), scratch + _OFFSETS
    if count >= lanes:
        _sum_lanes(wide, (taps, offsets, scratch + _BIAS), source, target, lines, lanes)
        return
    for at in range(0, size * count, size * measures(narrow)[0]):
        ends = (source[0] + at, source[1]), (target[0] + at, target[1])
        _sum_lanes(narrow, (taps, offsets, scratch + _BIAS + at), *ends, lines, count - at // size)


@inlined
def _copy_weights(
    like: Any, plan: Windows, w: int, bias: int, channel: int, count: int, scratch: int
) -> None:
    """Adding +0 to the bias makes a zero +0 as adding it to the sum would."""
    zeros, (group, _, height, width) = register(like, LINE_REGISTERS), plan[:4]
    (lanes, size), target = measures(zeros), scratch + _WEIGHTS
    w += size * (plan.w_start + channel * group.w_stride)
    if not plan.is_packed:
        write(scratch + _BIAS, convert(read(like, bias + size * channel) if bias else like, zeros) + zeros)
        for down in range(height.taps):
            for along in range(width.taps):
                weight = read(like, w + size * (down * height.w_stride + along * width.w_stride))
                write(target + (down * width.taps + along) * LINE, convert(weight, zeros))
        return
    write(scratch + _BIAS, read_between(zeros, bias + size * channel, 1, 0, count if bias else 0) + zeros)
    if count == lanes and width.w_stride == 1 and height.w_stride == width.taps:
        transpose(like, (w, size * group.w_stride), (target, LINE), lanes, height.taps * width.taps)
        return
    for down in range(height.taps):
        source, strides = w + size * down * height.w_stride, (width.w_stride, group.w_stride)
        gather_lines(like, source, strides, width.taps, count, target + down * width.taps * LINE)


@inlined
def _sum_channels(
    like: Any, plan: Windows, x: int, y: int, top: int, rows: int, count: int, scratch: int
) -> None:
    """A row is copied just before its first use, so that the sums find it in the cache."""
    (group, _, height, width), (lanes, size) = plan[:4], measures(register(like, LINE_REGISTERS))
    copied, done, ahead = scratch + _ROWS, 0, size * height.step * height.x_stride
    for row in range(rows):
        while done <= row * height.step + (height.taps - 1) * height.gap:
            channels = count if 0 <= top + done < height.size else 0, group.x_stride
            source = x + size * (top + done) * height.x_stride
            copy_channels(like, width, plan.length, source, channels, ahead, copied + done * plan.pitch)
            done += 1
        sources, own = (
            (copied + row * height.step * plan.pitch, width.step * LINE),
            y + size * row * height.y_stride,
        )
        targets = (own, size * width.y_stride) if group.y_stride == 1 else (scratch + _SUMS, LINE)
        _sum_lines(like, height.taps * width.taps, scratch, sources, targets, width.outputs, count)
        if group.y_stride != 1:
            transpose(like, targets, (own, size * group.y_stride), width.outputs, lanes)


@inlined
def _sum_pixels(like: Any, plan: Windows, x: int, y: int, top: int, rows: int, scratch: int) -> None:
    (height, width), (lanes, size), copied = (
        plan[2:4],
        measures(register(like, LINE_REGISTERS)),
        scratch + _ROWS,
    )
    for row in range((rows - 1) * height.step + (height.taps - 1) * height.gap + 1):
        source, is_inside = x + size * (top + row) * height.x_stride, 0 <= top + row < height.size
        copy_pixels(like, width, plan.length, source, is_inside, copied + row * plan.pitch)
    for left in range(0, width.outputs, lanes):
        at = size * max(min(left, width.outputs - lanes), 0)  # the last lanes overlap those before
        sources, targets = (copied + at, height.step * plan.pitch), (y + at, size * height.y_stride)
        _sum_lines(like, height.taps * width.taps, scratch, sources, targets, rows, width.outputs)


@team.shared
def _convolve_rows(typed_plan: Any, arrays: Any, index: int, scratch: int) -> None:
    (like, plan), (x, w, bias, y) = typed_plan, arrays[:4]
    (lanes, size), (group, images, height, width) = measures(register(like, LINE_REGISTERS)), plan[:4]
    rest, part = divmod(index, -(-group.size // plan.channels))
    image, band = divmod(rest, -(-height.outputs // plan.rows))
    rows = min(plan.rows, height.outputs - band * plan.rows)
    top = height.origin + band * plan.rows * height.step
    x += size * (plan.x_start + image * images.x_stride)
    y += size * (plan.y_start + image * images.y_stride + band * plan.rows * height.y_stride)
    for tap in range(height.taps * width.taps):
        along = tap % width.taps * width.gap
        sorted_along = along % width.step * plan.length * LINE + along // width.step * size
        down = tap // width.taps * height.gap * plan.pitch
        set_entry(scratch + _OFFSETS, tap, down + (along * LINE if plan.is_packed else sorted_along))

    count = min(lanes, group.size) if plan.is_packed else 1
    for first in range(part * plan.channels, min((part + 1) * plan.channels, group.size), count):
        channel = min(first, group.size - count)  # the last lanes overlap those before, with the same results
        source, target = x + size * channel * group.x_stride, y + size * channel * group.y_stride
        _copy_weights(like, plan, w, bias, channel, count, scratch)
        if plan.is_packed:
            _sum_channels(like, plan, source, target, top, rows, count, scratch)
        else:
            _sum_pixels(like, plan, source, target, top, rows, scratch)
