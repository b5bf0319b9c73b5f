"""For each method of `reduce`: what a lane holds, how it takes a value, and how lanes become a total.

`METHOD` is the name of a `params.Method`. An extreme is a total of the value alone, and `flip` is -1
for a minimum and 0 for a maximum.
"""

import triton
import triton.language as tl

from samebits.ops.reduce.formulas import totals
from samebits.runtime.cuda.formulas import binade, compiled, maximum, minimum

_add, _merge, _square, _two_sum = map(compiled, (totals.add, totals.merge, totals.square, totals.two_sum))
_bounded = compiled(totals.bounded)


@triton.jit
def fresh_lanes(source: tl.tensor, LANES: tl.constexpr, METHOD: tl.constexpr) -> tl.tuple:
    zero = tl.zeros((LANES,), tl.float64)
    if METHOD == "SMALL":
        state: tl.tuple = (tl.zeros((LANES,), tl.int32),)
    elif METHOD == "WHOLE":
        state = (zero,)
    elif METHOD == "WATCHED":
        state = zero, tl.zeros((LANES,), tl.float32), tl.full((LANES,), float("inf"), tl.float32)
    elif METHOD != "EXTREME":
        state = zero, zero, zero
    elif source.dtype.element_ty == tl.float64:
        state = (tl.full((LANES,), -(2**63), tl.int64),)
    else:
        state = (tl.full((LANES,), -(2**31), tl.int32),)
    return state


@triton.jit
def take(
    state: tl.tuple,
    value: tl.tensor,
    mask: tl.tensor,
    flip: tl.tensor,
    METHOD: tl.constexpr,
    SQUARES: tl.constexpr,
) -> tl.tuple:
    """A masked value is 0."""
    if METHOD == "EXTREME":
        state = (tl.where(mask, tl.maximum(state[0], _key(value, flip)), state[0]),)
    elif METHOD == "WATCHED":
        size = tl.abs(value)
        smallest = minimum(tl.where(size > 0.0, size, float("inf")), state[2])
        state = state[0] + value.to(tl.float64), maximum(size, state[1]), smallest
    elif METHOD == "SPLIT":
        state = _merge(state, _square(value.to(tl.float64)))
    else:
        term = value.to(state[0].dtype)
        if SQUARES:
            term = term * term
        state = _add(state, term) if METHOD == "CARRIED" else (state[0] + term,)
    return state


@triton.jit
def joined(
    state: tl.tuple,
    source: tl.tensor,
    depth: tl.tensor,
    flip: tl.tensor,
    SHAPE: tl.constexpr,
    AXIS: tl.constexpr,
    METHOD: tl.constexpr,
) -> tl.tuple:
    """The totals along an axis of the lanes, each of which took at most `depth` values."""
    if METHOD == "WATCHED":
        state = _bounded(state, depth.to(tl.float64))
    first = tl.reshape(state[0], SHAPE)
    if METHOD == "EXTREME":
        key = tl.max(first, AXIS) ^ flip.to(first.dtype)
        if source.dtype.element_ty.is_floating():
            key = _sortable(key).to(tl.float64 if key.dtype == tl.int64 else tl.float32, bitcast=True)
        total = _alone(key)
    elif METHOD == "SMALL" or METHOD == "WHOLE":  # a program takes at most `MAX_DEPTH` values of a line
        total = _alone(tl.sum(first, AXIS))
    elif SHAPE[AXIS] == 1:
        total = state
    else:
        total = _added_up(first, tl.reshape(state[1], SHAPE), tl.reshape(state[2], SHAPE), AXIS)
    return total


@triton.jit
def _alone(value: tl.tensor) -> tl.tuple:
    zero = tl.zeros(value.shape, tl.float64)
    return value.to(tl.float64), zero, zero


@triton.jit
def _sortable(bits: tl.tensor) -> tl.tensor:
    """A float's bits as an integer that sorts like it, with -0 below +0. It is its own inverse."""
    return tl.where(bits < 0, bits ^ (2 ** (bits.dtype.primitive_bitwidth - 1) - 1), bits)


@triton.jit
def _key(value: tl.tensor, flip: tl.tensor) -> tl.tensor:
    """The greatest key wins. That of NaN stands for a NaN, flipped or not."""
    kind: tl.constexpr = tl.int64 if value.dtype == tl.float64 else tl.int32
    if value.dtype.is_floating():
        key = _sortable(value.to(kind, bitcast=True)) ^ flip.to(kind)
        key = tl.where(value == value, key, 2 ** (kind.primitive_bitwidth - 1) - 1)
    else:
        key = value.to(kind) ^ flip.to(kind)
    return key


@triton.jit
def _cut(value: tl.tensor, ruler: tl.tensor) -> tl.tuple:
    upper = (value + ruler) - ruler
    return upper, value - upper


@triton.jit
def _sum(values: tl.tensor, AXIS: tl.constexpr) -> tl.tensor:
    """Each thread gets a copy, and all write it to one place. With one NaN, they write the same bits."""
    total = tl.sum(values, AXIS)
    return tl.where(total == total, total.to(tl.int64, bitcast=True), -1).to(tl.float64, bitcast=True)


@triton.jit
def _added_up(high: tl.tensor, low: tl.tensor, error_bound: tl.tensor, AXIS: tl.constexpr) -> tl.tuple:
    """K totals as one, by plain sums that cannot round.

    Let the ruler r be a power of two that is at least twice the sum of the magnitudes. `_cut` gives a
    multiple of r * 2^-53, and exactly the rest, which is no larger than that unit. Every partial sum of such
    multiples is below r, so float64 holds it. The K rests and the K lows are cut again, and what is left
    then goes into the error bound.
    """
    count: tl.constexpr = high.shape[AXIS]
    high, low = _two_sum(high, tl.where(tl.abs(high) < float("inf"), low, 0.0))
    largest = tl.max(tl.where(tl.abs(high) < float("inf"), tl.abs(high), 0.0), AXIS, keep_dims=True)
    ruler = tl.maximum(binade(largest), 2.0**-1022) * (4.0 * count)
    high, rest = _cut(high, ruler)
    rest, first_lost = _cut(rest, ruler * (4.0 * count / 2**53))
    low, second_lost = _cut(low, ruler * (4.0 * count / 2**53))
    error_bound += tl.abs(first_lost) + tl.abs(second_lost)
    return _sum(high, AXIS), _sum(rest + low, AXIS), _sum(error_bound, AXIS)
