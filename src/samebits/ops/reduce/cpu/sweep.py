"""The first stage of `reduce` on the CPU: one pass, with lanes along a line or across neighbouring lines."""

import functools
from collections.abc import Callable
from typing import Any

from samebits.ops.layers.cpu.arrays import set_entry
from samebits.ops.reduce.cpu.accumulators import Accumulator
from samebits.ops.reduce.cpu.lanes import without_first
from samebits.ops.reduce.cpu.short_lines import WATCHED, sums_are_exact
from samebits.ops.reduce.cpu.sweep_plan import PITCH, Lines, Shares
from samebits.runtime.cpu import atomics, lane_tuples, memory, team
from samebits.runtime.cpu.jit import helper, inlined
from samebits.runtime.cpu.tasks import call_task

_AHEAD_ALONG = 8192
_ROWS_TOGETHER = 8  # across lines, a state stays in registers for at least this many rows
_BYTES_TOGETHER = 16_384

# Where a task keeps what, in its scratch memory. The last three are tables.
_ARGUMENTS, _STATES, _FOLDED, _TOTALS = 0, 64, 64 + 4 * PITCH, 64 + 7 * PITCH


@functools.cache
def sweeping(accumulator: Accumulator, along: bool) -> Callable[[Any, int, int], team.Job]:
    """Its plan is the lines, their `Shares`, the folds, the rounding job's words, and if lines are short.

    It takes the source, the result, two zeros, and room for the totals if lines are cut into parts. The first
    zero is the rounding's, and the second counts the parts that are done.
    """
    totals_of = _along(accumulator.along or accumulator) if along else _across(accumulator)
    may_be_short = accumulator.take is WATCHED.take and not along

    def sweep(plan: Any, arrays: Any, index: int, scratch: int) -> None:
        (lines, shares, folds, rounding, are_short), (source, values, status, parts) = plan, arrays[:4]
        (group, part), pitch = divmod(index, shares.parts), shares.pitch
        start, stop = lines[1] * part // shares.parts, lines[1] * (part + 1) // shares.parts
        own, totals = (lines[0], stop - start, *lines[2:]), parts or scratch + _TOTALS
        end = min((group + 1) * shares.together, lines[0] * lines[2])
        for first in range(group * shares.together, end, shares.at_once):
            count, table = min(shares.at_once, end - first), (totals + 3 * part * pitch, pitch)
            if may_be_short and are_short:
                are_short = sums_are_exact(source, lines, first, count, values)
                if are_short:
                    continue
            totals_of(source + start * lines[4], own, first, count, table, shares, folds, scratch)
            if not parts or atomics.add(status + 8, 1) == shares.parts - 1:
                for place, each in enumerate((totals, pitch, shares.parts, first, values, status)):
                    set_entry(scratch + _ARGUMENTS, place, each)
                call_task(rounding[0], rounding[1], scratch + _ARGUMENTS, count, 0)

    return team.shared(sweep)


def _taking(accumulator: Accumulator) -> Callable[..., Any]:
    take = accumulator.take

    def take_rows(state: Any, like: Any, address: int, rows: int, strides: tuple[int, int, int]) -> Any:
        pitch, stride, ahead = strides
        if stride == memory.size_of(like):  # one test of the stride, and not one for each read
            for row in range(rows):
                if ahead:
                    memory.prefetch(address + row * pitch + ahead)
                state = take(state, memory.read(like, address + row * pitch))
        else:
            for row in range(rows):
                state = take(state, memory.read_spaced(like, address + row * pitch, stride))
        return state

    return inlined(take_rows)


def _along(accumulator: Accumulator) -> Callable[..., None]:
    dtype, start, lanes, depth, take, _, collapse, combine, key, _ = accumulator
    take_rows, sample, is_sum = _taking(accumulator), dtype.type(0), key is None
    ahead = _AHEAD_ALONG if sample.itemsize >= 4 else 0  # a loop over narrow values has no load to spare

    def take_some(line: int, top: int, length: int, stride: int) -> Any:
        """The total of up to `depth` rows of lanes. The last overlaps the one before it, if it must."""
        fresh, like = lane_tuples.broadcast(start, lanes), memory.zeros(sample, lanes)
        rows = min(length // lanes - top, depth)
        state = take_rows(fresh, like, line + top * lanes * stride, rows, (lanes * stride, stride, ahead))
        if rows < depth and length % lanes:
            values = memory.read_spaced(like, line + (length - lanes) * stride, stride)
            state, rows = take(state, without_first(values, -length % lanes) if is_sum else values), rows + 1
        return collapse(state, rows + 0.0)

    total_from = inlined(take_some)

    def along(
        address: int,
        lines: Lines,
        first: int,
        count: int,
        totals: Any,
        shares: Shares,
        folds: int,
        scratch: int,
    ) -> None:
        _, length, channels, matrix_stride, stride, channel_stride = lines
        matrix, channel = divmod(first, channels)
        for output in range(count):
            line = address + matrix * matrix_stride + channel * channel_stride
            for top in range(0, (length + lanes - 1) // lanes, depth):
                total = total_from(line, top, length, stride)
                total = combine(lane_tuples.read(total, totals, output), total) if top else total
                lane_tuples.write(total, totals, output)
            matrix, channel = (matrix, channel + 1) if channel + 1 < channels else (matrix + 1, 0)

    return inlined(along)


def _across(accumulator: Accumulator) -> Callable[..., None]:
    dtype, start, lanes, depth, _, total_of, _, combine, key, _ = accumulator
    take_rows, sample, member_size = _taking(accumulator), dtype.type(0), key.itemsize if key else 8
    narrow = 8 if lanes > 32 else lanes  # for the columns that so many lanes leave over

    def take_columns(fresh: Any, like: Any, columns: range, block: Any, strides: Any, tables: Any) -> None:
        """States start afresh at a `depth` of 0. With `last`, they join the totals, or start them."""
        (address, rows, depth, last, joins), (states, sums) = block, tables
        for column in columns:
            state = lane_tuples.read(fresh, states, column) if depth else fresh
            state = take_rows(state, like, address + column * strides[1], rows, strides)
            if last:
                total = total_of(state, depth + rows + 0.0)
                total = combine(lane_tuples.read(total, sums, column), total) if joins else total
                lane_tuples.write(total, sums, column)
            else:
                lane_tuples.write(state, states, column)

    take_some = inlined(take_columns)

    def take_strip(address: int, shape: Any, strides: Any, joins: bool, tables: Any) -> None:
        """Sum the columns of a matrix, whose rows and columns lie `strides` apart."""
        (length, width), (pitch, stride) = shape, strides
        full, like = lane_tuples.broadcast(start, lanes), memory.zeros(sample, lanes)
        single, one, end = lane_tuples.broadcast(start, 1), memory.zeros(sample, 1), width - width % lanes
        few, rest = (
            (lane_tuples.broadcast(start, narrow), memory.zeros(sample, narrow)),
            width - width % narrow,
        )
        together = max(_ROWS_TOGETHER, _BYTES_TOGETHER // max(abs(pitch), 1))
        goes_on = abs(pitch) < memory.AHEAD or length <= together
        ahead = pitch, stride, memory.AHEAD if goes_on else together * pitch
        for top in range(0, length, depth):
            bottom = min(top + depth, length)
            for row in range(top, bottom, together):
                rows = min(together, bottom - row)
                block = address + row * pitch, rows, row - top, row + rows == bottom, joins or top > 0
                take_some(full, like, range(0, end, lanes), block, ahead, tables)
                if narrow < lanes:
                    take_some(*few, range(end, rest, narrow), block, ahead, tables)
                take_some(single, one, range(rest, width), block, ahead, tables)

    take_all = helper(take_strip)

    def across(
        address: int,
        lines: Lines,
        first: int,
        count: int,
        totals: Any,
        shares: Shares,
        folds: int,
        scratch: int,
    ) -> None:
        """Folded rows give `folds` totals for each output, which are then combined half with half."""
        _, length, channels, matrix_stride, stride, channel_stride = lines
        states, folded = (scratch + _STATES, PITCH), (scratch + _FOLDED, PITCH)
        eight, one = (
            total_of(lane_tuples.broadcast(start, 8), 1.0),
            total_of(lane_tuples.broadcast(start, 1), 1.0),
        )
        done = 0
        while done < count:
            matrix, channel = divmod(first + done, channels)
            source = address + matrix * matrix_stride + channel * channel_stride
            width = min(shares.strip, channels - channel, count - done)
            sums, rest = (totals[0] + done * member_size, totals[1]), length
            if folds > 1:
                shape, half, rest = (length // folds, folds * width), folds * width // 2, length % folds
                take_all(source, shape, (folds * stride, channel_stride), False, (states, folded))
                while half >= width:
                    for column in range(0, half, 8):
                        other = lane_tuples.read(eight, folded, half + column)
                        total = combine(lane_tuples.read(eight, folded, column), other)
                        lane_tuples.write(total, folded, column)
                    half //= 2
                for column in range(width):
                    lane_tuples.write(lane_tuples.read(one, folded, column), sums, column)
            source += (length - rest) * stride
            take_all(source, (rest, width), (stride, channel_stride), folds > 1, (states, sums))
            done += width

    return inlined(across)
