"""Deals a long line into piles by the first digit of its keys, so that each is sorted in a thread's cache."""

import numpy as np

from samebits.ops.ordering.cpu.ranking import merit_of, rank_line
from samebits.runtime.cpu import threads
from samebits.runtime.cpu.jit import kernel
from samebits.runtime.cpu.simd import maximum, minimum

VALUES_PER_PILE = 16_384
MAX_PILES = 512  # dealing writes to all at once
_DIGITS = 2**16


def rank_in_piles(line: np.ndarray, descending: bool, values: np.ndarray, order: np.ndarray) -> None:
    dealt, places = np.empty_like(line), np.empty(len(line), np.int64)
    bounds = _deal(line, descending, max(VALUES_PER_PILE, len(line) // MAX_PILES), dealt, places)
    threads.parallel_for(
        lambda start, stop: _rank_piles(dealt, places, bounds[start : stop + 1], descending, values, order),
        int(bounds.searchsorted(len(order))),
        1,
    )


@kernel
def _deal(line: np.ndarray, descending: bool, size: int, dealt: np.ndarray, places: np.ndarray) -> np.ndarray:
    """Returns the bounds of the piles, the best first. All but the last have at least `size` values."""
    best = worst = merit_of(line[0], descending)
    for value in line:
        best, worst = maximum(best, merit_of(value, descending)), minimum(worst, merit_of(value, descending))
    shift = np.uint64(0)
    while np.uint64(best - worst) >> shift >= np.uint64(_DIGITS):
        shift += np.uint64(1)
    piles = np.zeros(_DIGITS, np.int64)  # at first each digit's count
    for value in line:
        piles[np.uint64(best - merit_of(value, descending)) >> shift] += 1
    bounds, pile, total = np.zeros(len(line) // size + 2, np.int64), 0, 0
    for digit in range(_DIGITS):
        if piles[digit] and total - bounds[pile] >= size:
            pile += 1
            bounds[pile] = total
        piles[digit], total = pile, total + piles[digit]
    bounds[pile + 1] = total
    ends = bounds.copy()
    for place, value in enumerate(line):
        own = np.uint64(piles[np.uint64(best - merit_of(value, descending)) >> shift])
        at = np.uint64(ends[own])
        dealt[at], places[at] = value, place
        ends[own] += 1
    return bounds[: pile + 2]


@kernel
def _rank_piles(
    dealt: np.ndarray,
    places: np.ndarray,
    bounds: np.ndarray,
    descending: bool,
    values: np.ndarray,
    order: np.ndarray,
) -> None:
    for pile in range(len(bounds) - 1):
        start, stop = bounds[pile], bounds[pile + 1]
        own, merits = order[start:stop], np.empty(stop - start, np.int64)
        rank_line(dealt[start:stop], descending, False, merits, values[start:stop], own)
        for at, index in enumerate(own):
            own[at] = places[np.uint64(start + index)]
