"""`reduce` on the CPU: shares the work among threads, and takes each output through the stages it needs."""

import numpy as np

from samebits.cpu import rounding, threads
from samebits.cpu.exact_sum import sum_exactly
from samebits.cpu.jit import widened
from samebits.cpu.sweep import totals_of
from samebits.cpu.sweep_plan import Route, route_for
from samebits.ops.reduce import Method, Reducing

BYTES_PER_THREAD = 5_000_000
BYTES_PER_OUTPUT = 200  # rounding one takes as long as reading these
EXACT_VALUES_PER_THREAD = 100_000
MOST_OUTPUTS_AT_ONCE = 16_384  # their totals stay in the cache


def reduce(src: np.ndarray, plan: Reducing) -> np.ndarray:
    """Integers come as int64 within the result's limits, and 16-bit floats as float64 yet to be rounded."""
    number = np.int64 if plan.limits else np.float32 if plan.dtype == "float32" else np.float64
    if not src.size:
        return np.zeros(plan.shape, number)
    if src.dtype.char == "e" or not src.dtype.isnative:
        src = widened(src, np.float32 if src.dtype.char == "e" else src.dtype.type)
    route = route_for(src.shape, src.strides, plan.dim, plan.method, plan.op == "sum2", src.dtype)
    matrices, _, channels = route.lines[:3]
    values = np.empty(matrices * channels, number)
    if len(values) <= MOST_OUTPUTS_AT_ONCE and (len(values) if route.along else matrices) < 16:
        _share_parts(src, route, values, plan)
    else:
        _share_outputs(src, route, values, plan)
    if route.swapped:
        return values.reshape(plan.shape[2], -1).T.copy().reshape(plan.shape)
    return values.reshape(plan.shape)


def _share_parts(src: np.ndarray, route: Route, values: np.ndarray, plan: Reducing) -> None:
    """Each thread takes a part of every line."""
    (matrices, length, channels, matrix_step, step, channel_step), parts = route.lines, []

    def sweep_between(start: int, stop: int) -> None:
        lines = matrices, stop - start, channels, matrix_step, step, channel_step
        parts.append(totals_of(src.ctypes.data + start * step, lines, route, 0, len(values)))

    grain = BYTES_PER_THREAD // (len(values) * src.itemsize)
    threads.share(sweep_between, length, max(grain, 64, route.folds))
    _finish(np.concatenate(parts) if len(parts) > 1 else parts[0], values, src, route, 0, plan)


def _share_outputs(src: np.ndarray, route: Route, values: np.ndarray, plan: Reducing) -> None:
    """Each thread takes whole groups of outputs, which split neither lanes nor a folded matrix."""
    group = route.lines[2] if route.folds > 1 else 1 if route.along else route.accumulator.lanes
    at_once = (MOST_OUTPUTS_AT_ONCE // group or 1) * group

    def reduce_between(start: int, stop: int) -> None:
        for first in range(start * group, stop * group, at_once):
            some = values[first : min(first + at_once, stop * group)]
            parts = totals_of(src.ctypes.data, route.lines, route, first, len(some))
            _finish(parts, some, src, route, first, plan)

    cost = group * (route.lines[1] * src.itemsize + BYTES_PER_OUTPUT)
    threads.share(reduce_between, -(-len(values) // group), 1 + BYTES_PER_THREAD // cost)


def _finish(
    parts: np.ndarray, values: np.ndarray, src: np.ndarray, route: Route, first: int, plan: Reducing
) -> None:
    """Fill `values`, which are the outputs from `first` on."""
    if plan.method is Method.EXTREME:
        rounding.choose_extremes(parts, values, src.dtype, plan.op == "max", plan.limits)
    elif plan.limits:
        rounding.round_to_integers(parts, values, plan.divisor, *plan.limits)
    elif plan.precision:
        doubtful = rounding.round_to_floats(parts, values, plan.divisor, *plan.precision, src.itemsize == 8)
        if len(doubtful):
            with np.errstate(all="ignore"):
                values[doubtful] = _settle(first + doubtful, src, route, plan)


def _settle(outputs: np.ndarray, src: np.ndarray, route: Route, plan: Reducing) -> np.ndarray:
    _, length, channels, matrix_step, step, channel_step = route.lines
    offsets = outputs // channels * matrix_step + outputs % channels * channel_step
    options = length, step, src.dtype.type(0), plan.op == "sum2", plan.divisor, plan.dtype != "float64"
    sums = np.empty(len(outputs))

    def settle_between(start: int, stop: int) -> None:
        sums[start:stop] = sum_exactly(src.ctypes.data + offsets[start:stop], *options)

    threads.share(settle_between, len(outputs), 1 + EXACT_VALUES_PER_THREAD // length)
    return sums
