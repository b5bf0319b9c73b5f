"""Orders boxes so that neighbours in the order are alike in size, shape and place. No result depends on it.

Boxes of one size and shape follow a Hilbert curve through the square that holds them. Where many share a
cell, as when others lie far away, those get a curve of their own.
"""

import itertools
import math
from typing import Any

import numpy as np

from samebits.ops.box_iou.cpu.box_table import AREA
from samebits.runtime.cpu.jit import helper, inlined
from samebits.runtime.cpu.radix import ROW_BITS, ROW_MASK, sorted_words

_LONGEST_TIE = 64
_KIND_BITS = 10
_STARTS_A_TIE = 1 << ROW_BITS


def _curve_steps() -> np.ndarray:
    """From a turn and 4 bits of each of x and y, to the next turn and 8 bits of the place."""
    steps = []
    for flip, swap, column, row in itertools.product(range(2), range(2), range(16), range(16)):
        place = 0
        for bit in (3, 2, 1, 0):
            x, y = (each >> bit & 1 ^ flip for each in ((row, column) if swap else (column, row)))
            place = place << 2 | 3 * x ^ y
            if not y:
                swap, flip = swap ^ 1, flip ^ x
        steps.append(flip << 9 | swap << 8 | place)
    return np.array(steps, np.uint16)


_STEPS = _curve_steps()


@inlined
def _place(x: int, y: int) -> Any:
    """24 bits, from 12 of each."""
    step = place = np.int64(0)
    for shift in (8, 4, 0):
        step = np.int64(_STEPS[np.uint64(step & 0x300 | (x >> shift & 15) << 4 | y >> shift & 15)])
        place = place << 8 | step & 255
    return place


@inlined
def _octave(value: float) -> Any:
    return np.int64(np.float32(value).view(np.int32) >> 23)


@inlined
def _kind(table: np.ndarray, column: Any) -> Any:
    """Areas within a factor of 4, and ratios of the sides within one of 32."""
    width, height = table[2, column] - table[0, column], table[3, column] - table[1, column]
    shape = min(max((_octave(width) - _octave(height) + 17) // 5, 0), 7)
    return _octave(table[AREA, column]) >> 1 << 3 | shape


@inlined
def _half_centre(table: np.ndarray, axis: int, word: int) -> Any:
    """No difference of two overflows."""
    column = np.uint64(word & ROW_MASK)
    half = np.float64(table[axis, column]) * 0.25 + np.float64(table[axis + 2, column]) * 0.25
    return half if abs(half) < math.inf else 0.0


@helper
def _sort(words: np.ndarray, bits: Any) -> None:
    """In place. Of the keys, only `_STARTS_A_TIE` is left."""
    previous = -1
    for place, word in enumerate(sorted_words(words, bits)):
        key = word >> ROW_BITS
        words[place], previous = word & ROW_MASK | (key != previous) * _STARTS_A_TIE, key


@helper
def _break_tie(table: np.ndarray, words: np.ndarray) -> bool:
    """Returns whether their centres differ."""
    left = top = math.inf
    right = bottom = -math.inf
    for word in words:
        x, y = _half_centre(table, 0, word), _half_centre(table, 1, word)
        left, right, top, bottom = min(left, x), max(right, x), min(top, y), max(bottom, y)
    scale = 4095 / max(right - left, bottom - top)
    if scale == math.inf:
        return False
    bits = 22 if len(words) > 2048 else 16
    for place, word in enumerate(words):
        x, y = _half_centre(table, 0, word) - left, _half_centre(table, 1, word) - top
        words[place] = _place(int(x * scale), int(y * scale)) >> (24 - bits) << ROW_BITS | word & ROW_MASK
    _sort(words, bits)
    return True


@helper
def ordered(table: np.ndarray, size: int) -> np.ndarray:
    """Words for those of the first `size` boxes whose area is positive: no other overlaps any."""
    words, count = np.empty(size, np.int64), 0
    for column in range(np.uint64(size)):
        if table[AREA, column] > 0:
            words[count], count = _kind(table, column) << ROW_BITS | np.int64(column), count + 1
    words, start = words[:count], 0
    _sort(words, np.int64(_KIND_BITS))
    while start < count:
        stop = start + 1
        while stop < count and words[stop] < _STARTS_A_TIE:
            stop += 1
        if stop - start <= _LONGEST_TIE or not _break_tie(table, words[start:stop]):
            start = stop
    return words
