"""The first stage of `reduce` on the CPU: one pass, with lanes along a line or across neighbouring lines."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from samebits.ops.reduce.cpu.accumulators import Accumulator
from samebits.ops.reduce.cpu.sweep_plan import Lines, Route
from samebits.runtime.cpu import lane_tuples, memory
from samebits.runtime.cpu.jit import helper, inlined, kernel

_AHEAD_ALONG = 8192
_ROWS_TOGETHER = 8  # across lines, a state stays in registers for at least this many rows
_BYTES_TOGETHER = 16_384
_SPARE_COLUMNS = 72  # for lanes that run over the end, and to keep a table's rows out of one cache set


def totals_of(address: int, lines: Lines, route: Route, first: int, count: int) -> np.ndarray:
    """Those of `count` outputs from `first` on, as (1, members, outputs)."""
    accumulator = route.accumulator
    totals = np.empty((1, accumulator.total[0], count), accumulator.total[1])
    if route.along:
        _along(accumulator)(address, lines, first, totals, accumulator.depth)
    else:
        room = np.empty((1, 6, route.strip + _SPARE_COLUMNS))
        _across(accumulator)(address, lines, first, totals, accumulator.depth, route.folds, room)
    return totals


@inlined
def _table(array: np.ndarray) -> tuple[Any, int]:
    return np.int64(array.ctypes.data), array.strides[1]


@functools.cache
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


@functools.cache
def _along(accumulator: Accumulator) -> Callable[..., None]:
    dtype, start, lanes, _, _, total_of, collapse, combine, _ = accumulator
    take_rows, sample = _taking(accumulator), dtype.type(0)
    ahead = _AHEAD_ALONG if sample.itemsize >= 4 else 0  # a loop over narrow values has no load to spare

    def along(address: int, lines: Lines, first: int, totals: np.ndarray, depth: int) -> None:
        _, length, channels, matrix_stride, stride, channel_stride = lines
        fresh, like = lane_tuples.broadcast(start, lanes), memory.zeros(sample, lanes)
        rows, rest, strides = length // lanes, length % lanes, (lanes * stride, stride, ahead)
        matrix, channel = divmod(first, channels)
        for output in range(totals.shape[2]):
            line = address + matrix * matrix_stride + channel * channel_stride
            total = collapse(take_rows(fresh, like, line, min(depth, rows), strides), min(depth, rows) + 0.0)
            for top in range(depth, rows, depth):
                state = take_rows(fresh, like, line + top * strides[0], min(depth, rows - top), strides)
                total = combine(total, collapse(state, depth + 0.0))
            if rest:
                single, end = lane_tuples.broadcast(start, 1), line + rows * strides[0]
                single = take_rows(single, memory.zeros(sample, 1), end, rest, (stride, 0, 0))
                total = combine(total, total_of(single, rest + 0.0))
            lane_tuples.write(total, _table(totals), output)
            matrix, channel = (matrix, channel + 1) if channel + 1 < channels else (matrix + 1, 0)

    return kernel(along)


@functools.cache
def _across(accumulator: Accumulator) -> Callable[..., None]:
    dtype, start, lanes, _, _, total_of, _, combine, _ = accumulator
    take_rows, sample = _taking(accumulator), dtype.type(0)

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

    def take_strip(address: int, shape: Any, strides: Any, depth: int, joins: bool, tables: Any) -> None:
        """Sum the columns of a matrix, whose rows and columns lie `strides` apart."""
        (length, width), (pitch, stride) = shape, strides
        full, like = lane_tuples.broadcast(start, lanes), memory.zeros(sample, lanes)
        single, one, end = lane_tuples.broadcast(start, 1), memory.zeros(sample, 1), width - width % lanes
        together = max(_ROWS_TOGETHER, _BYTES_TOGETHER // max(abs(pitch), 1))
        ahead = pitch, stride, memory.AHEAD if abs(pitch) < memory.AHEAD else together * pitch
        for top in range(0, length, depth):
            bottom = min(top + depth, length)
            for row in range(top, bottom, together):
                rows = min(together, bottom - row)
                block = address + row * pitch, rows, row - top, row + rows == bottom, joins or top > 0
                take_some(full, like, range(0, end, lanes), block, ahead, tables)
                take_some(single, one, range(end, width), block, ahead, tables)

    take_all = helper(take_strip)

    def across(
        address: int, lines: Lines, first: int, totals: np.ndarray, depth: int, folds: int, room: np.ndarray
    ) -> None:
        """Folded rows give `folds` totals for each output, which are then combined half with half."""
        _, length, channels, matrix_stride, stride, channel_stride = lines
        (corner, pitch), strip = _table(room), room.shape[2] - _SPARE_COLUMNS
        states, folded = ((corner + 63) & -64, pitch), ((corner + 3 * pitch + 63) & -64, pitch)
        eight, one = (
            total_of(lane_tuples.broadcast(start, 8), 1.0),
            total_of(lane_tuples.broadcast(start, 1), 1.0),
        )
        done = 0
        while done < totals.shape[2]:
            matrix, channel = divmod(first + done, channels)
            source = address + matrix * matrix_stride + channel * channel_stride
            width = min(strip, channels - channel, totals.shape[2] - done)
            sums, rest = (_table(totals)[0] + done * totals.itemsize, totals.strides[1]), length
            if folds > 1:
                shape, half, rest = (length // folds, folds * width), folds * width // 2, length % folds
                take_all(source, shape, (folds * stride, channel_stride), depth, False, (states, folded))
                while half >= width:
                    for column in range(0, half, 8):
                        other = lane_tuples.read(eight, folded, half + column)
                        total = combine(lane_tuples.read(eight, folded, column), other)
                        lane_tuples.write(total, folded, column)
                    half //= 2
                for column in range(width):
                    lane_tuples.write(lane_tuples.read(one, folded, column), sums, column)
            source += (length - rest) * stride
            take_all(source, (rest, width), (stride, channel_stride), depth, folds > 1, (states, sums))
            done += width

    return kernel(across)
