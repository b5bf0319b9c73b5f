"""`reduce` on the CPU: splits the work among threads, and takes each output through the stages it needs."""

import numpy as np

from samebits.ops.reduce.cpu import rounding
from samebits.ops.reduce.cpu.exact_sum import sum_exactly
from samebits.ops.reduce.cpu.sweep import totals_of
from samebits.ops.reduce.cpu.sweep_plan import Route, route_for
from samebits.ops.reduce.params import Method, ReduceParams
from samebits.runtime.cpu import threads
from samebits.runtime.cpu.jit import widened

BYTES_PER_THREAD = 5_000_000
BYTES_PER_OUTPUT = 200  # rounding one takes as long as reading these
EXACT_VALUES_PER_THREAD = 100_000
MAX_OUTPUTS_AT_ONCE = 16_384  # their totals stay in the cache


def reduce(src: np.ndarray, params: ReduceParams) -> np.ndarray:
    """Integers come as int64 within the result's limits, and 16-bit floats as float64 yet to be rounded."""
    number = np.int64 if params.limits else np.float32 if params.dtype == "float32" else np.float64
    if not src.size:
        return np.zeros(params.shape, number)
    if src.dtype.char == "e" or not src.dtype.isnative:
        src = widened(src, np.float32 if src.dtype.char == "e" else src.dtype.type)
    route = route_for(src.shape, src.strides, params.dim, params.method, params.op == "sum2", src.dtype)
    matrices, _, channels = route.lines[:3]
    values = np.empty(matrices * channels, number)
    if len(values) <= MAX_OUTPUTS_AT_ONCE and (len(values) if route.along else matrices) < 16:
        _split_lines(src, route, values, params)
    else:
        _split_outputs(src, route, values, params)
    if route.swapped:
        return values.reshape(params.shape[2], -1).T.copy().reshape(params.shape)
    return values.reshape(params.shape)


def _split_lines(src: np.ndarray, route: Route, values: np.ndarray, params: ReduceParams) -> None:
    """Each thread takes a part of every line."""
    (matrices, length, channels, matrix_stride, stride, channel_stride), parts = route.lines, []

    def sweep_between(start: int, stop: int) -> None:
        lines = matrices, stop - start, channels, matrix_stride, stride, channel_stride
        parts.append(totals_of(src.ctypes.data + start * stride, lines, route, 0, len(values)))

    grain = BYTES_PER_THREAD // (len(values) * src.itemsize)
    threads.parallel_for(sweep_between, length, max(grain, 64, route.folds))
    _finish(np.concatenate(parts) if len(parts) > 1 else parts[0], values, src, route, 0, params)


def _split_outputs(src: np.ndarray, route: Route, values: np.ndarray, params: ReduceParams) -> None:
    """Each thread takes whole groups of outputs, which split neither lanes nor a folded matrix."""
    group = route.lines[2] if route.folds > 1 else 1 if route.along else route.accumulator.lanes
    at_once = (MAX_OUTPUTS_AT_ONCE // group or 1) * group

    def reduce_between(start: int, stop: int) -> None:
        for first in range(start * group, stop * group, at_once):
            some = values[first : min(first + at_once, stop * group)]
            parts = totals_of(src.ctypes.data, route.lines, route, first, len(some))
            _finish(parts, some, src, route, first, params)

    cost = group * (route.lines[1] * src.itemsize + BYTES_PER_OUTPUT)
    threads.parallel_for(reduce_between, -(-len(values) // group), 1 + BYTES_PER_THREAD // cost)


def _finish(
    parts: np.ndarray, values: np.ndarray, src: np.ndarray, route: Route, first: int, params: ReduceParams
) -> None:
    """Fill `values`, which are the outputs from `first` on."""
    if params.method is Method.EXTREME:
        rounding.choose_extremes(parts, values, src.dtype, params.op == "max", params.limits)
    elif params.limits:
        rounding.round_to_integers(parts, values, params.divisor, *params.limits)
    elif params.precision:
        uncertified = rounding.round_to_floats(
            parts, values, params.divisor, *params.precision, src.itemsize == 8
        )
        if len(uncertified):
            with np.errstate(all="ignore"):
                values[uncertified] = _settle(first + uncertified, src, route, params)


def _settle(outputs: np.ndarray, src: np.ndarray, route: Route, params: ReduceParams) -> np.ndarray:
    _, length, channels, matrix_stride, stride, channel_stride = route.lines
    offsets = outputs // channels * matrix_stride + outputs % channels * channel_stride
    options = (
        length,
        stride,
        src.dtype.type(0),
        params.op == "sum2",
        params.divisor,
        params.dtype != "float64",
    )
    sums = np.empty(len(outputs))

    def settle_between(start: int, stop: int) -> None:
        sums[start:stop] = sum_exactly(src.ctypes.data + offsets[start:stop], *options)

    threads.parallel_for(settle_between, len(outputs), 1 + EXACT_VALUES_PER_THREAD // length)
    return sums
