"""`reduce` on the CPU: plans the first stage for a shape once, and settles what that leaves uncertified."""

import functools
from typing import NamedTuple

import numpy as np

from samebits.core.host_memory import new_result
from samebits.ops.reduce.cpu import rounding
from samebits.ops.reduce.cpu.exact_sum import sum_exactly
from samebits.ops.reduce.cpu.sweep import sweeping
from samebits.ops.reduce.cpu.sweep_plan import Route, route_for, shares_of
from samebits.ops.reduce.params import ReduceParams
from samebits.runtime.cpu import team, threads
from samebits.runtime.cpu.jit import widened
from samebits.runtime.cpu.short_floats import HAS_FLOAT16

BYTES_PER_THREAD = 200_000
EXACT_VALUES_PER_THREAD = 100_000
MAX_SHORT_LINE = 16


class _Plan(NamedTuple):
    sweep: team.Job
    rounding: team.Job  # which the sweep calls
    route: Route
    shape: tuple[int, ...]  # of the outputs, in the order of the route
    number: np.dtype
    words: int  # of the totals of all parts, if lines are cut


def reduce(src: np.ndarray, params: ReduceParams) -> np.ndarray:
    """Integers come as int64 within the result's limits, and 16-bit floats as float64 yet to be rounded."""
    if not src.size:
        return np.zeros(params.shape, _number_for(params))
    if not src.dtype.isnative or (src.itemsize == 2 and not HAS_FLOAT16):
        src = widened(src, np.float32 if src.dtype.char == "e" else src.dtype.type)
    count = team.threads_for(src.nbytes, BYTES_PER_THREAD)
    sweep, _, route, shape, number, words = _plan(params, src.shape, src.strides, src.dtype, count)
    values, status = new_result(shape, number, src), np.zeros(2, np.int64)
    sweep(src, values, status, np.empty(words) if words else None)
    if status[0]:
        if src.dtype.char == "e":  # which the exact stage does not read
            return reduce(widened(src, np.float32), params)
        _settle(values.reshape(-1), src, route, params)
    return values.T.copy().reshape(params.shape) if route.swapped else values


def _number_for(params: ReduceParams) -> np.dtype:
    return np.dtype(np.int64 if params.limits else np.float32 if params.dtype == "float32" else np.float64)


@functools.lru_cache(maxsize=2048)
def _plan(
    params: ReduceParams, shape: tuple[int, ...], strides: tuple[int, ...], dtype: np.dtype, threads: int
) -> _Plan:
    route = route_for(shape, strides, params.dim, params.method, params.op == "sum2", dtype)
    shares, number, outputs = shares_of(route, threads), _number_for(params), route.lines[0] * route.lines[2]
    finish = rounding.job_for(params, dtype, number)
    is_plain_sum = number == np.float32 and params.divisor == 1
    are_short = is_plain_sum and route.lines[0] == shares.parts == 1 and route.lines[1] <= MAX_SHORT_LINE
    plan = route.lines, shares, route.folds, finish.words, are_short
    tasks = -(-outputs // shares.together) * shares.parts
    sweep = sweeping(route.accumulator, route.along)(plan, tasks, threads)
    channels = (*shape, 1)[2]
    order = (channels, outputs // channels) if route.swapped else params.shape
    return _Plan(
        sweep, finish, route, order, number, (shares.parts > 1) * 3 * shares.parts * shares.pitch // 8
    )


def _settle(values: np.ndarray, src: np.ndarray, route: Route, params: ReduceParams) -> None:
    outputs = np.flatnonzero(values.view(f"i{values.itemsize}") == rounding.UNCERTIFIED)
    _, length, channels, matrix_stride, stride, channel_stride = route.lines
    starts = src.ctypes.data + outputs // channels * matrix_stride + outputs % channels * channel_stride
    sample = src.dtype.type(0)
    options = length, stride, sample, params.op == "sum2", params.divisor, params.dtype != "float64"

    @np.errstate(all="ignore")
    def settle_between(start: int, stop: int) -> None:
        values[outputs[start:stop]] = sum_exactly(starts[start:stop], *options)

    threads.parallel_for(settle_between, len(outputs), 1 + EXACT_VALUES_PER_THREAD // length)
