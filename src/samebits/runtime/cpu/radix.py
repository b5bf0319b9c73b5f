"""Ranks scores and labels by a stable radix sort.

A word holds a row in its low `ROW_BITS` bits, and what to sort by above them.
"""

from typing import Any

import numpy as np

from samebits.runtime.cpu.jit import helper, inlined, kernel
from samebits.runtime.cpu.keys import key_of
from samebits.runtime.cpu.simd import maximum, minimum

ROW_BITS = 31
ROW_MASK = (1 << ROW_BITS) - 1

_ROUND_BITS = 32  # of a key, that fit in a word
_WIDEST_DIGIT = 11


@kernel
def rank_rows(values: np.ndarray, first: int, last: int, top: int) -> np.ndarray:
    """The rows of the first `top` `values` whose keys lie from `first` to `last`, by key and then by row."""
    words, count = np.empty(len(values), np.int64), np.uint64(0)
    lowest, highest = last, first
    for row in range(len(values)):
        key = key_of(values[row])
        passes = (first <= key) & (key <= last)
        lowest = key if passes & (key < lowest) else lowest
        highest = key if passes & (key > highest) else highest
        words[count] = row
        count += np.uint64(passes)
    words, bits = words[:count], _bit_length(np.uint64(highest - lowest))
    if len(words) > 2 * top + 256:
        words, bits = _cut_off(values, words, lowest, bits, top)
    for low_bit in range(0, bits, _ROUND_BITS):
        for place in range(len(words)):
            row = words[place] & ROW_MASK
            words[place] = (key_of(values[np.uint64(row)]) - lowest) >> low_bit << ROW_BITS | row
        words = sorted_words(words, min(bits - low_bit, _ROUND_BITS))
    words = words[:top]
    for place in range(len(words)):
        words[place] &= ROW_MASK
    return words


@helper
def by_key(words: np.ndarray) -> np.ndarray:
    """`words` sorted by their signed 32-bit keys, of which only the order survives. This uses `words` up."""
    lowest, highest = 2**31, -(2**31)
    for word in words:
        lowest, highest = minimum(lowest, word >> ROW_BITS), maximum(highest, word >> ROW_BITS)
    if highest <= lowest:
        return words
    for place in range(len(words)):
        words[place] -= lowest << ROW_BITS
    return sorted_words(words, _bit_length(np.uint64(highest - lowest)))


@helper
def sorted_words(words: np.ndarray, bits: int) -> np.ndarray:
    """By the lowest `bits` bits above the row, at least one. This uses `words` up."""
    widest = min(max(_bit_length(np.uint64(len(words))) - 1, 4), _WIDEST_DIGIT)
    passes = (bits + widest - 1) // widest
    width = (bits + passes - 1) // passes
    spare, starts = np.empty(len(words), np.int64), np.empty(1 << width, np.uint32)
    for number in range(passes):
        shift = np.uint64(ROW_BITS + number * width)
        mask = np.uint64((1 << min(width, bits - number * width)) - 1)
        for digit in range(len(starts)):
            starts[digit] = 0
        for word in words:
            starts[np.uint64(word) >> shift & mask] += np.uint32(1)
        total = np.uint32(0)
        for digit in range(len(starts)):
            starts[digit], total = total, np.uint32(total + starts[digit])
        for word in words:
            own = np.uint64(word) >> shift & mask
            spare[starts[own]] = word
            starts[own] += np.uint32(1)
        words, spare = spare, words
    return words


@inlined
def _bit_length(value: Any) -> int:
    bits = 0
    while value:
        value, bits = value >> np.uint64(1), bits + 1
    return bits


@helper
def _cut_off(
    values: np.ndarray, rows: np.ndarray, lowest: int, bits: int, top: int
) -> tuple[np.ndarray, int]:
    """Drop the rows whose first digit alone puts them past `top`. Also returns the bits that keys span."""
    shift, counts = np.uint64(max(bits - _WIDEST_DIGIT, 0)), np.empty(1 << _WIDEST_DIGIT, np.int32)
    for digit in range(len(counts)):
        counts[digit] = 0
    for row in rows:
        counts[np.uint64(key_of(values[np.uint64(row)]) - lowest) >> shift] += 1
    digits, total = 0, 0
    while total < top:
        total, digits = total + counts[digits], digits + 1
    count = np.uint64(0)
    for row in rows:
        rows[count] = row
        count += np.uint64(np.uint64(key_of(values[np.uint64(row)]) - lowest) >> shift < np.uint64(digits))
    return rows[:count], min(bits, np.int64(shift) + _bit_length(np.uint64(digits)))  # type: ignore[return-value]
