"""The best of one line, which is read once. Only a value that beats the worst of the best so far is taken."""

from typing import Any

import numpy as np

from samebits.runtime.cpu.jit import helper, inlined
from samebits.runtime.cpu.keys import key_of
from samebits.runtime.cpu.radix import rank_rows
from samebits.runtime.cpu.simd import one_nan

_LEAST_KEY, _GREATEST_KEY = np.iinfo(np.int64).min, np.iinfo(np.int64).max


@inlined
def merit_of(value: Any, descending: bool) -> Any:
    """The greater ranks first."""
    return key_of(value) ^ -np.int64(descending)


@inlined
def rank_line(
    line: np.ndarray,
    descending: bool,
    inserts: bool,
    merits: np.ndarray,
    values: np.ndarray,
    order: np.ndarray,
) -> None:
    """`merits` is room to work in. A list needs more than the results, unless those are the whole line."""
    if inserts:
        _insert_best(line, descending, merits, order)
    else:
        _list_best(line, descending, merits, order)
    for at, index in enumerate(order):
        value = line[np.uint64(index)]
        values[at] = one_nan(value) if type(value) is np.float32 or type(value) is np.float64 else value


@inlined
def _next_better(line: np.ndarray, start: int, worst: Any, descending: bool) -> int:
    """Or the line's length. Comparing the values settles all but NaN, which the keys then do."""
    for place in range(np.uint64(start), np.uint64(len(line))):
        value = line[place]
        is_beaten = value <= worst if descending else value >= worst
        if not is_beaten and merit_of(value, descending) > merit_of(worst, descending):
            return np.int64(place)  # type: ignore[return-value]
    return len(line)


@inlined
def _insert_best(line: np.ndarray, descending: bool, merits: np.ndarray, order: np.ndarray) -> None:
    place = 0
    while place < len(line):
        merit, at = merit_of(line[place], descending), min(place, len(order) - 1)
        while at and merits[at - 1] < merit:
            merits[at], order[at], at = merits[at - 1], order[at - 1], at - 1
        merits[at], order[at], place = merit, place, place + 1
        if place >= len(order):
            place = _next_better(line, place, line[order[-1]], descending)


@helper
def _list_best(line: np.ndarray, descending: bool, merits: np.ndarray, order: np.ndarray) -> None:
    """A full list is sorted and cut. Equal values are listed by their places, and the sort keeps that."""
    count = place = len(merits)
    for at in range(count):
        merits[at] = merit_of(line[at], descending)
    for at, index in enumerate(rank_rows(merits, _LEAST_KEY, _GREATEST_KEY, len(order))):
        order[at] = index
    places = np.empty(count if place < len(line) else 0, np.int64)
    while place < len(line):
        for at, index in enumerate(order):
            merits[at], places[at] = merit_of(line[index], descending), index
        count, worst = len(order), line[order[-1]]
        place = _next_better(line, place, worst, descending)
        while count < len(merits) and place < len(line):
            merits[count], places[count] = merit_of(line[place], descending), place
            count, place = count + 1, _next_better(line, place + 1, worst, descending)
        for at, index in enumerate(rank_rows(merits[:count], _LEAST_KEY, _GREATEST_KEY, len(order))):
            order[at] = places[index]
