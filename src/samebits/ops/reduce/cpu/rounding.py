"""Turns the totals of `reduce` into results. A sweep calls these tasks by address, so each is compiled once.

In place of its arrays a task gets a table of totals, its pitch, the number of parts, the first output, the
result, and a flag. Its index is the number of outputs. Each part has three rows of the table.
"""

import functools
import math
from typing import Any

import numpy as np

from samebits.ops.reduce.formulas import totals
from samebits.ops.reduce.params import Method, ReduceParams
from samebits.runtime.cpu import lane_tuples, memory, simd, team
from samebits.runtime.cpu.formulas import compiled
from samebits.runtime.cpu.jit import inlined
from samebits.runtime.cpu.simd import WIDTH

UNCERTIFIED = -1  # the bits of an output that is left to the exact stage, which no result has

_merge, _mean, _certify = map(compiled, (totals.merge, totals.mean, totals.certify))
_as_integer, _integer_mean, _saturated = map(
    compiled, (totals.as_integer, totals.integer_mean, totals.saturated)
)


def job_for(params: ReduceParams, source: np.dtype, number: np.dtype) -> team.Job:
    """`number` is the type of the result."""
    if params.method is Method.EXTREME:
        plan = params.op == "max", number.itemsize, params.limits is not None, params.limits or (0, 0)
        return _choosing(np.dtype(np.float32) if source.char == "e" else source)(plan, 0, 1)
    if params.limits:
        return _round_to_integers((params.divisor, params.limits), 0, 1)
    return _round_to_floats((number.type(0), params.divisor, params.precision, source.itemsize == 8), 0, 1)


@inlined
def _merged(arguments: Any, output: int) -> tuple[float, float, float]:
    table, pitch, parts = arguments[:3]
    total = _total_at(table + 8 * output, pitch)
    for part in range(1, parts):
        total = _merge(total, _total_at(table + 8 * output + 3 * part * pitch, pitch))
    return total


@inlined
def _total_at(address: int, pitch: int) -> tuple[float, float, float]:
    return memory.read(0.0, address), memory.read(0.0, address + pitch), memory.read(0.0, address + 2 * pitch)


@inlined
def _merged_lanes(arguments: Any, first: int) -> Any:
    (table, pitch, parts), like = arguments[:3], memory.zeros(0.0, WIDTH)
    total = lane_tuples.read((like, like, like), (table, pitch), first)
    for part in range(1, parts):
        total = _merge(total, lane_tuples.read(total, (table + 3 * part * pitch, pitch), first))
    return total


@inlined
def _certified(total: Any, divisor: int, precision: Any) -> Any:
    return _certify(_mean(total, np.float64(divisor)) if divisor > 1 else total, *precision)


@team.shared
def _round_to_integers(plan: Any, arguments: Any, count: int, _: int) -> None:
    (divisor, limits), values = plan, arguments[4] + 8 * arguments[3]
    for output in range(count):
        total = _merged(arguments, output)
        whole = np.int64(total[0]) if total[1] == 0 and abs(total[0]) < 2.0**62 else _as_integer(total)
        memory.write(
            values + 8 * output, _saturated(_integer_mean(whole, divisor) if divisor > 1 else whole, *limits)
        )


@team.shared
def _round_to_floats(plan: Any, arguments: Any, count: int, _: int) -> None:
    """It raises the flag if it leaves any output to the exact stage."""
    like, divisor, precision, may_overflow = plan
    blank = memory.zeros(like, WIDTH)
    size = memory.size_of(blank)
    values = arguments[4] + size * arguments[3]
    for first in range(0, count, WIDTH):
        if first + WIDTH <= count:
            lanes = _merged_lanes(arguments, first)
            if divisor == 1 and simd.all_of(simd.absolute(lanes[1]) + lanes[2] == 0.0):
                memory.write(values + size * first, simd.one_nan(simd.convert(lanes[0], blank)))
                continue
            lanes, sure = _certified(lanes, divisor, precision)
            memory.write(values + size * first, simd.convert(lanes, blank))
            if simd.all_of(sure):
                continue
        for output in range(first, min(first + WIDTH, count)):
            total, place = _merged(arguments, output), values + size * output
            value, certain = _certified(total, divisor, precision)
            if not (may_overflow or abs(total[0]) < math.inf):  # then the source itself is not finite
                value, certain = total[0], True
            memory.write(place, simd.one_nan(simd.convert(value, like)))
            if not certain:
                for half in range(0, size, 4):
                    memory.write(place + half, np.int32(UNCERTIFIED))
                memory.write(arguments[5], np.int64(1))


@functools.cache
def _choosing(source: np.dtype) -> Any:
    """float64 holds every value of any source."""
    is_float, number, size = source.kind == "f", source.type, source.itemsize
    key = np.dtype(f"i{size}").type if is_float else number
    like, magnitude = key(0), np.iinfo(key).max

    def value_of(found: Any) -> Any:
        return np.float64(key(found ^ magnitude if found < 0 else found).view(number) if is_float else found)

    value_from = inlined(value_of)

    def choose_extremes(plan: Any, arguments: Any, count: int, _: int) -> None:
        (is_maximum, result_size, is_whole, limits), (table, pitch, parts, first, values, _) = plan, arguments
        for output in range(count):
            at = table + size * output
            lowest, highest = memory.read(like, at), memory.read(like, at + pitch)
            for other in range(at + 3 * pitch, at + 3 * parts * pitch, 3 * pitch):
                lowest, highest = (
                    min(lowest, memory.read(like, other)),
                    max(highest, memory.read(like, other + pitch)),
                )
            low, high, place = (
                value_from(lowest),
                value_from(highest),
                values + result_size * (first + output),
            )
            value = (high if is_maximum else low) if low <= high else math.nan
            if is_whole:
                memory.write(place, _saturated(np.int64(value), *limits))
            elif result_size == 4:
                memory.write(place, np.float32(value))
            else:
                memory.write(place, value)

    return team.shared(choose_extremes)
