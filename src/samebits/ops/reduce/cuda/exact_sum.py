"""The exact stage of `reduce` on a GPU: a whole program sums one line, a few digits in each pass over it.

A pass also finds the next digit that any value touches, so the passes are as few as the values' sizes allow.
"""

import triton
import triton.language as tl

from samebits.ops.reduce.formulas import digits
from samebits.runtime.cuda.formulas import compiled
from samebits.runtime.cuda.inputs import read_number

_term_of, _terms_of_square, _digit_of = map(
    compiled, (digits.term_of, digits.terms_of_square, digits.digit_of)
)
_no_digits, _push, _to_float = map(compiled, (digits.no_digits, digits.push, digits.to_float))

_WINDOW = tl.constexpr(4)
_NO_PLACE = tl.constexpr(1000)
_SETTLED_AFTER = tl.constexpr(5)  # digits of 0: two take the carry, and three clear those remembered


@triton.jit
def sum_exactly(
    line: tl.tensor,
    length: tl.tensor,
    stride: tl.tensor,
    divisor: tl.tensor,
    to_odd: tl.tensor,
    SQUARES: tl.constexpr,
    THREADS: tl.constexpr,
) -> tl.tensor:
    """One float64, as from `digits.to_float`."""
    number, special = _no_digits(tl.zeros((1,), tl.int64)), tl.zeros((), tl.float64)
    place = tl.full((), -_WINDOW, tl.int32)  # the first pass only looks
    while (place < _NO_PLACE) & (special == 0):
        sums, following, special = _one_pass(line, length, stride, place, SQUARES, THREADS)
        for digit in tl.static_range(_WINDOW):
            number = _push(number, sums[digit], place + digit)
        for empty in range(place + _WINDOW, tl.minimum(following, place + _WINDOW + _SETTLED_AFTER)):
            number = _push(number, 0, empty)
        place = following
    value = _to_float(number, divisor, 1074 << SQUARES, tl.zeros((1,), tl.int64) + to_odd != 0)
    return tl.where(special == 0, value, special)


@triton.jit
def _one_pass(
    line: tl.tensor,
    length: tl.tensor,
    stride: tl.tensor,
    place: tl.tensor,
    SQUARES: tl.constexpr,
    THREADS: tl.constexpr,
) -> tl.tuple:
    """The sums of the digits from `place` on, the next place in use, and the sum of what is not finite."""
    zero = tl.zeros((THREADS,), tl.int64)
    found, special = (zero, zero, zero, zero, zero.to(tl.int32) + _NO_PLACE), zero.to(tl.float64)
    index = tl.arange(0, THREADS).to(tl.int64)
    ahead = read_number(line + index * stride, index < length)
    for _ in range(0, length, THREADS):
        value, index = ahead.to(tl.float64), index + THREADS
        ahead = read_number(line + index * stride, index < length)
        finite = tl.abs(value) < float("inf")
        special += tl.where(finite, 0.0, tl.abs(value) if SQUARES else value)
        term = _term_of(value.to(tl.int64, bitcast=True))
        if SQUARES:
            terms = _terms_of_square(term)
            for part in tl.static_range(3):
                found = _with_term(found, terms[part], 1, place)
        else:
            found = _with_term(found, term, tl.where(value < 0, -1, 1), place)
    sums = tl.sum(found[0]), tl.sum(found[1]), tl.sum(found[2]), tl.sum(found[3])
    return sums, tl.min(found[4]), tl.sum(special)


@triton.jit
def _with_term(found: tl.tuple, term: tl.tuple, sign: tl.tensor, place: tl.tensor) -> tl.tuple:
    term, end = (term[0], term[1].to(tl.int32)), place + _WINDOW
    goes_on = (term[0] >> tl.minimum(tl.maximum(30 * end - term[1], 0), 63)) != 0
    return (
        found[0] + _digit_of(term, place).to(tl.int32) * sign,
        found[1] + _digit_of(term, place + 1).to(tl.int32) * sign,
        found[2] + _digit_of(term, place + 2).to(tl.int32) * sign,
        found[3] + _digit_of(term, place + 3).to(tl.int32) * sign,
        tl.minimum(found[4], tl.where(goes_on, tl.maximum(term[1] // 30, end), _NO_PLACE)),
    )
