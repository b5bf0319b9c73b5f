"""For each method of `reduce`: what a lane holds, how it takes a value, and how lanes become a total."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from samebits.ops.reduce.cpu.lanes import add_pairs, just_below, sum_of_pairs
from samebits.ops.reduce.formulas import totals
from samebits.ops.reduce.params import MAX_DEPTH, Method
from samebits.runtime.cpu import integer_lanes
from samebits.runtime.cpu.formulas import compiled
from samebits.runtime.cpu.jit import inlined
from samebits.runtime.cpu.lane_tuples import halves
from samebits.runtime.cpu.short_floats import from_float16
from samebits.runtime.cpu.simd import absolute, all_of, convert, maximum, minimum, where, widen

_two_sum, _merge, _square = map(compiled, (totals.two_sum, totals.merge, totals.square))
_bounded = compiled(totals.bounded)
_ZERO, _FLOAT32 = np.float64(0), np.dtype(np.float32)


class Accumulator(NamedTuple):
    dtype: np.dtype  # of the source
    start: tuple[Any, ...]  # a lane's state before it takes anything
    lanes: int
    depth: int  # a lane takes at most this many values before it becomes a total
    take: Callable[[Any, Any], Any]  # a state and values
    total_of: Any  # a state, and how many values it took at most
    collapse: Callable[[Any, float], Any]  # likewise, but all lanes make one total
    combine: Callable[[Any, Any], Any]  # two totals
    key: np.dtype | None = None  # the type of an extreme's two members. A sum's three are float64
    along: "Accumulator | None" = None  # a quicker one, for lanes that share a line


@functools.cache
def accumulator_for(method: Method, squares: bool, dtype: np.dtype) -> Accumulator:
    if dtype.char == "e":
        return _of_float16(method, squares)
    if method == Method.SMALL:
        steps = _small_square if squares else _small, _alone, _collapse_small, _combine_small
        if dtype.itemsize == 1 and not squares:  # 16 bits hold 256 of them, and twice as many lanes fit
            pairs = _pairs, None, _collapse_pairs, _combine_small
            along = Accumulator(dtype, (np.uint8(0),) * 2, 64, 128, *pairs) if dtype.kind == "u" else None
            return Accumulator(dtype, (np.dtype(f"{dtype.kind}2").type(0),), 64, 256, *steps, along=along)
        return Accumulator(dtype, (np.int32(0),), 32, MAX_DEPTH, *steps)
    if method == Method.WHOLE:
        take = _whole_square if squares else _whole
        return Accumulator(dtype, (_ZERO,), 16, MAX_DEPTH, take, _alone, _collapse_whole, _merge)
    if method == Method.WATCHED:  # the shallower a lane, the likelier that its sum is seen to be exact
        start = _ZERO, np.uint32(0), np.uint32(2**32 - 1)
        return Accumulator(dtype, start, 16, 256, _watched, _total_of_watched, _collapse_watched, _merge)
    if method == Method.EXTREME:
        limits = np.iinfo(f"i{dtype.itemsize}" if dtype.kind == "f" else dtype)
        ends = limits.dtype.type(limits.max), limits.dtype.type(limits.min)
        steps = _extremes, _same, _collapse_extremes, _outermost
        return Accumulator(dtype, ends, 32, MAX_DEPTH, *steps, limits.dtype)
    if method == Method.SPLIT:
        return Accumulator(dtype, (_ZERO,) * 3, 8, MAX_DEPTH, _split_square, _same, _collapse_totals, _merge)
    take, states = _carried_square if squares else _carried, (_ZERO, _ZERO, _ZERO, np.float64("inf"))
    return Accumulator(dtype, states, 8, 256, take, _total_of_carried, _collapse_carried, _merge)


def _of_float16(method: Method, squares: bool) -> Accumulator:
    """Each is a multiple of 2^-24 below 2^16, so float64 holds any sum of 2^13, as it does integers."""
    wide = accumulator_for(method if squares or method == Method.EXTREME else Method.WHOLE, squares, _FLOAT32)
    take = wide.take

    def take_widened(state: Any, bits: Any) -> Any:
        return take(state, from_float16(bits))

    return wide._replace(dtype=np.dtype(np.uint16), depth=min(wide.depth, 2**13), take=inlined(take_widened))


@inlined
def _alone(state: Any, depth: float) -> Any:
    value = widen(state[0])
    return value, convert(0.0, value), convert(0.0, value)


@inlined
def _same(state: Any, depth: float) -> Any:
    return state


@inlined
def _small(state: Any, values: Any) -> Any:
    return (integer_lanes.add(state[0], values),)


@inlined
def _small_square(state: Any, values: Any) -> Any:
    return (integer_lanes.add_square(state[0], values),)


@inlined
def _collapse_small(state: Any, depth: float) -> Any:
    return _alone((integer_lanes.sum_of(state[0]),), depth)


@inlined
def _pairs(state: Any, values: Any) -> Any:
    return add_pairs(state, values)


@inlined
def _collapse_pairs(state: Any, depth: float) -> Any:
    return _alone((sum_of_pairs(state),), depth)


@inlined
def _combine_small(a: Any, b: Any) -> Any:
    return a[0] + b[0], b[1], b[2]  # a whole number below 2^48


@inlined
def _whole(state: Any, values: Any) -> Any:
    return (state[0] + widen(values),)


@inlined
def _whole_square(state: Any, values: Any) -> Any:
    return (state[0] + widen(values) * widen(values),)


@inlined
def _collapse_whole(state: Any, depth: float) -> Any:
    return _collapse_totals(_merge(*halves(_alone(state, depth))), depth)


@inlined
def _watched(state: Any, values: Any) -> Any:
    """Taking 1 from the key of 0 wraps it around, so it is never the smallest."""
    largest = maximum(state[1], integer_lanes.size_key(values, 0))
    return state[0] + widen(values), largest, minimum(state[2], integer_lanes.size_key(values, 1))


@inlined
def _total_of_watched(state: Any, depth: float) -> Any:
    return _bounded(
        (state[0], integer_lanes.size_of_key(state[1], 0), integer_lanes.size_of_key(state[2], 1)), depth
    )


@inlined
def _collapse_watched(state: Any, depth: float) -> Any:
    """Most often the lanes can be added plainly, as if one of them had taken all the values."""
    one = _joined(*halves(_joined(*halves(_joined(*halves(_joined(*halves(state))))))))
    total = _total_of_watched(one, 16 * depth)
    if all_of(total[2] == 0.0):
        return total
    return _collapse_totals(_merge(*halves(_total_of_watched(state, depth))), depth)


@inlined
def _joined(a: Any, b: Any) -> Any:
    return a[0] + b[0], maximum(a[1], b[1]), minimum(a[2], b[2])


@inlined
def _carried(state: Any, values: Any) -> Any:
    """A sum, the plain sum of what that lost, the largest magnitude, and the float before the smallest."""
    (high, carried), size = _two_sum(state[0], widen(values)), absolute(widen(values))
    return high, state[1] + carried, maximum(size, state[2]), minimum(just_below(size), state[3])


@inlined
def _carried_square(state: Any, values: Any) -> Any:
    return _carried(state, widen(values) * widen(values))


@inlined
def _total_of_carried(state: Any, depth: float) -> Any:
    """With u = 2^-53, each of d carries is under 2u * d * largest, so their sums stay within u * R, where
    R = 2 * d * d * largest. Adding them errs by at most d * u * u * R. They are multiples of a power of two
    above u * smallest, as all the values are. So if u * R <= smallest, no sum of them rounded.
    """
    reach = state[2] * (2.0 * depth * depth)
    error_bound = reach * (depth * 2.0**-106) + 1e-300  # the product could underflow to 0
    return state[0], state[1], where(reach < state[3] * 2.0**53, 0.0, error_bound)


@inlined
def _collapse_carried(state: Any, depth: float) -> Any:
    return _collapse_totals(_total_of_carried(state, depth), depth)


@inlined
def _split_square(state: Any, values: Any) -> Any:
    return _merge(state, _square(widen(values)))


@inlined
def _collapse_totals(eight: Any, depth: float) -> Any:
    return _merge(*halves(_merge(*halves(_merge(*halves(eight))))))


@inlined
def _extremes(state: Any, values: Any) -> Any:
    keys = integer_lanes.sortable(values)
    return _outermost(state, (keys, keys))


@inlined
def _outermost(a: Any, b: Any) -> Any:
    return minimum(a[0], b[0]), maximum(a[1], b[1])


@inlined
def _collapse_extremes(state: Any, depth: float) -> Any:
    eight = _outermost(*halves(_outermost(*halves(state))))
    return _outermost(*halves(_outermost(*halves(_outermost(*halves(eight))))))
