"""For each method of `reduce`: what a lane holds, how it takes a value, and how lanes become a total."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from samebits.ops.reduce.formulas import totals
from samebits.ops.reduce.params import MAX_DEPTH, Method
from samebits.runtime.cpu import integer_lanes
from samebits.runtime.cpu.formulas import compiled
from samebits.runtime.cpu.jit import inlined
from samebits.runtime.cpu.lane_tuples import halves
from samebits.runtime.cpu.simd import convert, maximum, minimum, widen

_add, _merge, _square = map(compiled, (totals.add, totals.merge, totals.square))
_bounded = compiled(totals.bounded)
_ZERO = np.float64(0)


class Accumulator(NamedTuple):
    dtype: np.dtype  # of the source
    start: tuple[Any, ...]  # a lane's state before it takes anything
    lanes: int
    depth: int  # a lane takes at most this many values before it becomes a total
    take: Callable[[Any, Any], Any]  # a state and values
    total_of: Callable[[Any, float], Any]  # a state, and how many values it took at most
    collapse: Callable[[Any, float], Any]  # likewise, but all lanes make one total
    combine: Callable[[Any, Any], Any]  # two totals
    total: tuple[int, Any] = 3, np.float64  # how many members one has, and their type


@functools.cache
def accumulator_for(method: Method, squares: bool, dtype: np.dtype) -> Accumulator:
    if method == Method.SMALL:
        steps = _small_square if squares else _small, _alone, _collapse_small, _combine_small
        if dtype.itemsize == 1 and not squares:  # 16 bits hold 256 of them, and twice as many lanes fit
            return Accumulator(dtype, (np.dtype(f"{dtype.kind}2").type(0),), 64, 256, *steps)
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
        return Accumulator(
            dtype, ends, 32, MAX_DEPTH, _extremes, _same, _collapse_extremes, _outermost, (2, limits.dtype)
        )
    take = _split_square if method == Method.SPLIT else _carried_square if squares else _carried
    return Accumulator(dtype, (_ZERO,) * 3, 8, MAX_DEPTH, take, _same, _collapse_carried, _merge)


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
    return _collapse_carried(_merge(*halves(_alone(state, depth))), depth)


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
    return _collapse_carried(_merge(*halves(_total_of_watched(state, depth))), depth)


@inlined
def _carried(state: Any, values: Any) -> Any:
    return _add(state, widen(values))


@inlined
def _carried_square(state: Any, values: Any) -> Any:
    return _add(state, widen(values) * widen(values))


@inlined
def _split_square(state: Any, values: Any) -> Any:
    return _merge(state, _square(widen(values)))


@inlined
def _collapse_carried(eight: Any, depth: float) -> Any:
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
