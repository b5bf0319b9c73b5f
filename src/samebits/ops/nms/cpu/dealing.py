"""Deals a long list of words into piles, on several threads. Each pile keeps the order of the list.

A thread sorts a *chunk* of the list by pile, within its cache. A pile is then a piece of each chunk.
"""

from collections.abc import Callable

import numpy as np

from samebits.runtime.cpu import threads
from samebits.runtime.cpu.jit import helper

WORDS_PER_THREAD = 16_384
_MOST_CHUNKS = 64

Piles = tuple[np.ndarray, np.ndarray]
"""For each chunk a row of words, and a row with the bounds of its pieces."""


def dealt(words: np.ndarray, piles: int, copies: int, deal: Callable[..., None]) -> Piles:
    """`deal(chunk, row, bounds)` fills the chunk's rows, with room for so many `copies` of each word."""
    chunks = min(max(len(words) // WORDS_PER_THREAD, 1), _MOST_CHUNKS)
    length = -(-len(words) // chunks)
    rows, bounds = np.empty((chunks, copies * length), np.int64), np.zeros((chunks, piles + 1), np.int32)

    def deal_between(start: int, stop: int) -> None:
        for chunk in range(start, stop):
            deal(words[chunk * length : (chunk + 1) * length], rows[chunk], bounds[chunk])

    threads.parallel_for(deal_between, chunks, 1)
    return rows, bounds


@helper
def fill_row(words: np.ndarray, piles: np.ndarray, row: np.ndarray, bounds: np.ndarray) -> None:
    """`piles` has that of each of `words`, and `bounds` is all 0."""
    ends, total = bounds[1:], np.int32(0)
    for pile in piles:
        ends[pile] += np.int32(1)
    for pile in range(len(ends)):
        ends[pile], total = total, np.int32(total + ends[pile])
    for place, pile in enumerate(piles):
        row[np.uint32(ends[pile])] = words[place]
        ends[pile] += np.int32(1)


@helper
def pile_of(rows: np.ndarray, bounds: np.ndarray, pile: int) -> np.ndarray:
    size = 0
    for chunk in range(len(rows)):
        size += bounds[chunk, pile + 1] - bounds[chunk, pile]
    words, count = np.empty(size, np.int64), np.uint64(0)
    for chunk in range(len(rows)):
        for word in rows[chunk, bounds[chunk, pile] : bounds[chunk, pile + 1]]:
            words[count], count = word, count + np.uint64(1)
    return words
