"""Depthwise convolutions. A task copies some rows, padding and all, and sums from the copy.

The lanes are channels if those are adjacent, and else the pixels of a row, sorted by their place in a stride.
Either way each tap is then a fixed offset, and several lines of lanes share each load of a weight.
"""

from typing import Any, NamedTuple

from samebits.ops.layers.cpu.arrays import ZEROS, entry, set_entry
from samebits.ops.products.cpu.lines import lanes_inside
from samebits.ops.products.params import PIECE, Axis, Product, Run
from samebits.runtime.cpu import team
from samebits.runtime.cpu.jit import helper, inlined
from samebits.runtime.cpu.memory import read, write
from samebits.runtime.cpu.registers import REGISTER_BYTES, measures, read_between, register, write_first
from samebits.runtime.cpu.simd import fma, one_nan

USUAL_BYTES = 2**16  # of the copied rows
MAX_BYTES = team.SCRATCH_BYTES // 2
VALUES_PER_TASK = 8192

_OFFSETS, _WEIGHTS, _ROWS = 0, 8 * PIECE, 8 * PIECE + REGISTER_BYTES * PIECE


class Windows(NamedTuple):
    group: Run
    images: Run
    height: Axis
    width: Axis
    x_start: int
    w_start: int
    y_start: int
    is_packed: int
    rows: int  # of the result, in a task
    channels: int  # likewise
    length: int  # of a copied row, or of each of its phases, in registers
    pitch: int  # of a copied row, in bytes


def job(product: Product, size: int, threads: int) -> team.Job | None:
    """None leaves an unusual one to the GEMM."""
    _, group, images, height, width = product[:5]
    is_packed, lanes = group.y_stride == 1, REGISTER_BYTES // size
    if (
        not 0 < product.taps <= PIECE
        or min(height.gap, width.gap) < 0
        or not (is_packed or width.y_stride == 1)
    ):
        return None
    across, down = (width.taps - 1) * width.gap, (height.taps - 1) * height.gap + 1
    if is_packed:
        length = (width.outputs - 1) * width.step + across + 1
    else:
        length = -(-width.outputs // lanes) + -(-(across // width.step) // lanes)
    pitch = length * REGISTER_BYTES * (1 if is_packed else width.step)
    if down * pitch > MAX_BYTES:
        return None
    rows = min(max((max(USUAL_BYTES // pitch, 3 * down) - down) // height.step, 0) + 1, height.outputs)
    rows = min(rows, (MAX_BYTES // pitch - down) // height.step + 1)
    bands, unit = -(-height.outputs // rows), lanes if is_packed else 1
    rows = -(-height.outputs // bands)
    fair = -(-group.size * images.size * bands // (2 * threads))
    channels = (
        -(-min(max(VALUES_PER_TASK // (rows * width.outputs), 4 * unit * is_packed, 1), fair) // unit) * unit
    )
    windows = Windows(
        group, images, height, width, *product[7:], int(is_packed), rows, channels, length, pitch
    )
    return _convolve_rows((ZEROS[size], windows), images.size * bands * -(-group.size // channels), threads)


@helper
def _sum_lines(bias: Any, taps: int, scratch: int, source: Any, target: Any, lines: int, lanes: int) -> None:
    """`source` and `target` are each an address, and the bytes from line to line."""
    zeros = read_between(bias, scratch, 1, 0, 0)
    for line in range(0, lines, 4):
        # Lines past the end repeat the last.
        second, third, fourth = min(line + 1, lines - 1), min(line + 2, lines - 1), min(line + 3, lines - 1)
        a = b = c = d = zeros
        for tap in range(taps):
            at = source[0] + entry(scratch, tap)
            weight = read(bias, scratch + _WEIGHTS + tap * REGISTER_BYTES)
            a = fma(read(bias, at + line * source[1]), weight, a)
            b = fma(read(bias, at + second * source[1]), weight, b)
            c = fma(read(bias, at + third * source[1]), weight, c)
            d = fma(read(bias, at + fourth * source[1]), weight, d)
        write_first(target[0] + line * target[1], one_nan(a + bias), lanes)
        write_first(target[0] + second * target[1], one_nan(b + bias), lanes)
        write_first(target[0] + third * target[1], one_nan(c + bias), lanes)
        write_first(target[0] + fourth * target[1], one_nan(d + bias), lanes)


@inlined
def _copy_packed_row(zeros: Any, plan: Windows, source: int, count: int, target: int) -> None:
    size, width = measures(zeros)[1], plan.width
    for at in range(plan.length):
        column = width.origin + at
        is_inside = count > 0 and 0 <= column < width.size
        address, stride = source + size * column * width.x_stride, plan.group.x_stride
        write(
            target + at * REGISTER_BYTES,
            read_between(zeros, address, stride, 0, count) if is_inside else zeros,
        )


@inlined
def _copy_planar_row(zeros: Any, plan: Windows, source: int, count: int, target: int) -> None:
    (lanes, size), width = measures(zeros), plan.width
    for phase in range(width.step):
        start, stop = lanes_inside(width, width.origin + phase, plan.length * lanes * count)
        for at in range(0, plan.length * lanes, lanes):
            low, high = min(max(start - at, 0), lanes), min(max(stop - at, 0), lanes)
            address = source + size * (width.origin + phase + at * width.step) * width.x_stride
            write(target, read_between(zeros, address, width.step * width.x_stride, low, high))
            target += REGISTER_BYTES


@team.shared
def _convolve_rows(typed_plan: Any, arrays: Any, index: int, scratch: int) -> None:
    (like, plan), (x, w, bias, y) = typed_plan, arrays[:4]
    zeros, (group, images, height, width) = register(like, 1), plan[:4]
    (lanes, size), taps, copied = measures(zeros), height.taps * width.taps, scratch + _ROWS
    rest, part = divmod(index, -(-group.size // plan.channels))
    image, band = divmod(rest, -(-height.outputs // plan.rows))
    rows = min(plan.rows, height.outputs - band * plan.rows)
    top = height.origin + band * plan.rows * height.step
    x += size * (plan.x_start + image * images.x_stride)
    y += size * (plan.y_start + image * images.y_stride + band * plan.rows * height.y_stride)
    for tap in range(taps):
        along = tap % width.taps * width.gap
        sorted_along = along % width.step * plan.length * REGISTER_BYTES + along // width.step * size
        down = tap // width.taps * height.gap * plan.pitch
        set_entry(
            scratch + _OFFSETS, tap, down + (along * REGISTER_BYTES if plan.is_packed else sorted_along)
        )

    stop = min((part + 1) * plan.channels, group.size)
    for channel in range(part * plan.channels, stop, lanes if plan.is_packed else 1):
        count, weights = min(lanes, stop - channel) if plan.is_packed else 1, scratch + _WEIGHTS
        for down in range(height.taps):
            for along in range(width.taps):
                at = plan.w_start + channel * group.w_stride + down * height.w_stride + along * width.w_stride
                if plan.is_packed:
                    write(weights, read_between(zeros, w + size * at, group.w_stride, 0, count))
                else:
                    write(weights, register(read(like, w + size * at), 1))
                weights += REGISTER_BYTES
        for row in range((rows - 1) * height.step + (height.taps - 1) * height.gap + 1):
            source = x + size * (channel * group.x_stride + (top + row) * height.x_stride)
            inside = count if 0 <= top + row < height.size else 0
            if plan.is_packed:
                _copy_packed_row(zeros, plan, source, inside, copied + row * plan.pitch)
            else:
                _copy_planar_row(zeros, plan, source, inside, copied + row * plan.pitch)

        # Adding +0 to the bias makes a zero +0 as adding it to the sum would.
        target, pitch = y + size * channel * group.y_stride, height.step * plan.pitch
        if plan.is_packed:
            added = read_between(zeros, bias + size * channel, 1, 0, count if bias else 0) + zeros
            for row in range(rows):
                sources = copied + row * pitch, width.step * REGISTER_BYTES
                targets = target + size * row * height.y_stride, size * width.y_stride
                _sum_lines(added, taps, scratch, sources, targets, width.outputs, count)
        else:
            added = register(read(like, bias + size * channel) if bias else like, 1) + zeros
            for at in range(0, width.outputs, lanes):
                sources, targets = (copied + size * at, pitch), (target + size * at, size * height.y_stride)
                _sum_lines(added, taps, scratch, sources, targets, rows, width.outputs - at)
