"""The exact stage of `reduce` on the CPU: each value is added to the digits that it touches."""

import math
from typing import Any

import numpy as np

from samebits.ops.reduce.formulas import digits
from samebits.runtime.cpu import memory, simd
from samebits.runtime.cpu.formulas import compiled
from samebits.runtime.cpu.jit import inlined, kernel

OUTPUTS_TOGETHER = 16  # neighbours may share cache lines
_PLACES = 146  # for the square of the largest float64, and carries

_term_of, _terms_of_square = map(compiled, (digits.term_of, digits.terms_of_square))
_no_digits, _push, _to_float = map(compiled, (digits.no_digits, digits.push, digits.to_float))


@kernel
def sum_exactly(
    starts: np.ndarray, length: int, stride: int, sample: Any, squares: bool, divisor: int, to_odd: bool
) -> np.ndarray:
    """The sum of each line of `length` values like `sample`, given the lines' addresses."""
    results, all_sums = np.zeros(len(starts)), np.zeros((OUTPUTS_TOGETHER, _PLACES), np.int64)
    for first in range(0, len(starts), OUTPUTS_TOGETHER):
        lines, lowest, highest = min(OUTPUTS_TOGETHER, len(starts) - first), 4096, 0
        for index in range(length):
            for line in range(lines):
                value = np.float64(memory.read(sample, starts[np.uint64(first + line)] + index * stride))
                if not abs(value) < math.inf:
                    results[first + line] += value * value if squares else value
                elif value != 0:
                    term = _term_of(np.float64(value).view(np.int64))
                    lowest, highest = min(lowest, term[1]), max(highest, term[1])
                    if squares:
                        for part in _terms_of_square(term):
                            _add_term(all_sums, line, part, 1)
                    else:
                        _add_term(all_sums, line, term, -1 if value < 0 else 1)
        for line in range(lines):
            number = _no_digits(np.int64(0))
            for place in range((lowest << squares) // 30, (highest << squares) // 30 + 7):
                number = _push(number, all_sums[line, place], place)
                all_sums[line, place] = 0
            if results[first + line] == 0:
                results[first + line] = _to_float(number, divisor, 1074 << squares, to_odd)
            results[first + line] = simd.one_nan(results[first + line])
    return results


@inlined
def _add_term(all_sums: np.ndarray, line: int, term: tuple[int, int], sign: int) -> None:
    row, place = np.uint64(line), np.uint64(term[1]) // np.uint64(30)
    shift = term[1] - 30 * np.int64(place)
    all_sums[row, place] += sign * (term[0] << shift & 0x3FFF_FFFF)
    all_sums[row, place + np.uint64(1)] += sign * (term[0] >> 30 - shift & 0x3FFF_FFFF)
    all_sums[row, place + np.uint64(2)] += sign * (term[0] >> 60 - shift)
