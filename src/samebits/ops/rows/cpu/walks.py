"""Walks rows a register at a time, and sums them in the contract's order.

The lanes run along one row. Or they run across neighbouring rows, and a register has one term of each.
"""

from typing import Any, NamedTuple

from samebits.ops.layers.cpu.arrays import ZEROS
from samebits.ops.layers.lines import Lines
from samebits.ops.rows.params import LANES
from samebits.runtime.cpu.jit import inlined
from samebits.runtime.cpu.memory import read, write
from samebits.runtime.cpu.registers import REGISTER_BYTES, measures, read_between
from samebits.runtime.cpu.simd import convert, folded, lane_numbers, where

VALUES_PER_TASK = 4096


class Walks(NamedTuple):
    like: Any
    lines: Lines
    across: bool
    per_axis: int  # walks along the inner axis
    total: int
    together: int  # in a task


class Walk(NamedTuple):
    """Addresses and steps count bytes."""

    x: int
    y: int
    mask: int
    x_step: int
    y_step: int
    mask_step: int
    lane_stride: int  # of x
    registers: int
    lanes: int  # in use, in the first register
    fewer: int  # in each one after it
    slots: int  # registers that hold the lanes of the sum
    inner: int


def walks_of(lines: Lines, size: int, across: bool) -> tuple[Walks, int]:
    """Also the number of tasks."""
    rows = REGISTER_BYTES // size if across else 1
    per_axis = -(-lines.inner.size // rows)
    together = max(VALUES_PER_TASK // max(rows * lines.line.size, 16), 1)
    total = lines.outer.size * lines.middle.size * per_axis * (lines.line.size > 0)
    return Walks(ZEROS[size], lines, across, per_axis, total, together), -(-total // together)


@inlined
def walk_at(walks: Walks, blank: Any, index: int, x: int, y: int, mask: int) -> Walk:
    (outer, middle, inner, line), (lanes, size) = walks.lines, measures(blank)
    rest, at = divmod(index, walks.per_axis)
    first, second = divmod(rest, middle.size)
    at, terms = (at * lanes, 1) if walks.across else (at, lanes)
    return Walk(
        x + size * (first * outer.x_stride + second * middle.x_stride + at * inner.x_stride),
        y + size * (first * outer.y_stride + second * middle.y_stride + at * inner.y_stride),
        mask + size * (first * outer.mask_stride + second * middle.mask_stride + at * inner.mask_stride),
        size * terms * line.x_stride,
        size * terms * line.y_stride,
        size * terms * line.mask_stride,
        inner.x_stride if walks.across else line.x_stride,
        line.size if walks.across else (line.size + lanes - 1) // lanes,
        inner.size - at if walks.across else line.size,
        0 if walks.across else lanes,
        LANES if walks.across else LANES // lanes,
        at,
    )


@inlined
def lanes_at(walk: Walk, blank: Any, at: int) -> int:
    return min(walk.lanes - at * walk.fewer, measures(blank)[0])


@inlined
def read_x(walk: Walk, blank: Any, at: int) -> Any:
    return read_between(blank, walk.x + at * walk.x_step, walk.lane_stride, 0, lanes_at(walk, blank, at))


@inlined
def padded(walk: Walk, at: int, values: Any, filler: float) -> Any:
    count = lanes_at(walk, values, at)
    if count == measures(values)[0]:
        return values
    return where(lane_numbers(values) < convert(count, values), values, filler)


@inlined
def deal(walk: Walk, at: int, terms: Any, sums: int) -> None:
    slot = sums + (at & (walk.slots - 1)) * REGISTER_BYTES
    write(slot, terms if at < walk.slots else read(terms, slot) + terms)


@inlined
def total_of(walk: Walk, blank: Any, sums: int) -> Any:
    """In every lane that belongs to the row. Slots that got no term would add only zeros."""
    used, half = min(walk.registers, walk.slots), walk.slots
    while used > 1:
        half >>= 1
        for slot in range(sums, sums + (used - half) * REGISTER_BYTES, REGISTER_BYTES):
            write(slot, read(blank, slot) + read(blank, slot + half * REGISTER_BYTES))
        used = min(used, half)
    return (folded(read(blank, sums)) if walk.fewer else read(blank, sums)) + 0.0
