"""Sums of a few float32 values each, rounded straight from the registers.

Certifying such an output would outweigh its additions. So many outputs share one watch on the magnitudes.
"""

import numpy as np

from samebits.ops.reduce.cpu.accumulators import accumulator_for
from samebits.ops.reduce.cpu.sweep_plan import Lines
from samebits.ops.reduce.params import Method
from samebits.runtime.cpu import lane_tuples, memory
from samebits.runtime.cpu.jit import helper
from samebits.runtime.cpu.simd import all_of, convert, one_nan

WATCHED = accumulator_for(Method.WATCHED, False, np.dtype(np.float32))
_START, _LANES, _take, _total_of = WATCHED.start, WATCHED.lanes, WATCHED.take, WATCHED.total_of


@helper
def sums_are_exact(source: int, lines: Lines, first: int, count: int, values: int) -> bool:
    """Writes `count` outputs of one matrix, and says whether they hold."""
    if count < _LANES:
        return False
    length, stride, channel_stride = lines[1], lines[4], lines[5]
    state, like = lane_tuples.broadcast(_START, _LANES), memory.zeros(np.float32(0), _LANES)
    zeros = state[0]
    for place in range(first, first + count, _LANES):
        output = min(place, first + count - _LANES)
        state, address = (zeros, state[1], state[2]), source + output * channel_stride
        if channel_stride == 4:
            for row in range(length):
                state = _take(state, memory.read(like, address + row * stride))
        else:
            for row in range(length):
                state = _take(state, memory.read_spaced(like, address + row * stride, channel_stride))
        memory.write(values + 4 * output, one_nan(convert(state[0], like)))
    return all_of(_total_of(state, length + 0.0)[2] == 0.0)
