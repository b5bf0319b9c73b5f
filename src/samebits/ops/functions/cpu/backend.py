"""Functions on the CPU. Each has a kernel of its own, made when it is first used."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from samebits.core.planning import planned
from samebits.ops.functions.formulas import FORMULAS, IN_FLOAT64
from samebits.ops.functions.params import BINARY, FunctionParams
from samebits.ops.layers.cpu.arrays import ZEROS, computable, new_like
from samebits.runtime.cpu import team
from samebits.runtime.cpu.formulas import compiled
from samebits.runtime.cpu.memory import read, zeros
from samebits.runtime.cpu.registers import measures, read_first, register, write_first
from samebits.runtime.cpu.simd import WIDTH, convert, one_nan, widen

VALUES_PER_TASK = 8192


def apply(x: np.ndarray, other: np.ndarray, params: FunctionParams) -> np.ndarray:
    """A function of one argument ignores `other`."""
    first = _in_order(computable(x), params)
    second = _in_order(computable(other), params) if params.function in BINARY else first
    threads = team.threads_for(count := math.prod(params.shape), VALUES_PER_TASK)
    result = new_like(first, params.shape, params.channels_last)
    _job(params.function, first.itemsize, count, first.size > 1, second.size > 1, threads)(
        first, second, result
    )
    return result


def _in_order(array: np.ndarray, params: FunctionParams) -> np.ndarray:
    """One value, or all in the order of the result's memory."""
    if array.size == 1:
        return array
    whole = array if array.shape == params.shape else np.broadcast_to(array, params.shape)
    ordered = whole.transpose(0, 2, 3, 1) if params.channels_last else whole
    return whole if ordered.flags.c_contiguous else ordered.copy()


@planned
def _job(function: str, size: int, count: int, x_varies: bool, other_varies: bool, threads: int) -> team.Job:
    plan = ZEROS[size], count, VALUES_PER_TASK, x_varies, other_varies
    return _task(function)(plan, -(-count // VALUES_PER_TASK), threads)


@functools.cache
def _task(function: str) -> Callable[..., team.Job]:
    formula, in_float64, is_binary = compiled(FORMULAS[function]), function in IN_FLOAT64, function in BINARY

    def apply_to_some(plan: Any, arrays: Any, index: int, scratch: int) -> None:
        (like, count, together, x_varies, other_varies), (x, other, result) = plan, arrays[:3]
        # Each step waits for the last, so two registers go side by side. Widening doubles them anyway.
        blank = zeros(like, WIDTH) if in_float64 else register(like, 2)
        (lanes, size), stop = measures(blank), min((index + 1) * together, count)
        for at in range(index * together, stop, lanes):
            a = read_first(blank, x + at * size, stop - at) if x_varies else convert(read(like, x), blank)
            b = (
                read_first(blank, other + at * size, stop - at)
                if other_varies
                else convert(read(like, other), blank)
            )
            if is_binary:
                value = formula(widen(a), widen(b))
            else:
                value = formula(widen(a)) if in_float64 else formula(a)
            write_first(result + at * size, one_nan(convert(value, blank)), stop - at)

    return team.shared(apply_to_some)
