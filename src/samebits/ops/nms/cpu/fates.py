"""What is known of each row of an input that is settled in parts, and the ranked result that comes of it."""

import numpy as np

from samebits.ops.nms.cpu import dealing
from samebits.ops.nms.cpu.cells import CELLS, cells_of, new_cuts
from samebits.runtime.cpu import simd, threads
from samebits.runtime.cpu.jit import helper, kernel
from samebits.runtime.cpu.radix import ROW_BITS, ROW_MASK, by_key
from samebits.runtime.cpu.simd import WIDTH

GONE, KEPT, OPEN = range(3)

Outcome = tuple[np.ndarray, np.ndarray]
"""The fates, and the owners as in `suppress`."""

_SAMPLES = 128


@kernel
def having(fate: int, words: np.ndarray, fates: np.ndarray) -> np.ndarray:
    found, count = np.empty(len(words), np.int64), np.uint64(0)
    for word in words:
        found[count] = word
        count += np.uint64(fates[np.uint64(word & ROW_MASK)] == fate)
    return found[:count]


@helper
def rows_of(words: np.ndarray) -> np.ndarray:
    rows = np.empty(len(words), np.int64)
    for place, word in enumerate(words):
        rows[place] = word & ROW_MASK
    return rows


def ranked_kept(words: np.ndarray, fates: np.ndarray, limit: int) -> np.ndarray:
    """The best `limit` of the kept rows."""
    if len(words) < 4 * dealing.WORDS_PER_THREAD:
        return _ranked_kept(words, fates, limit)
    cuts = _cuts_of_keys(words)
    rows, bounds = dealing.dealt(words, CELLS, 1, lambda *chunk: _deal_kept(fates, cuts, *chunk))
    starts = bounds.sum(0, np.int64)
    ranked = np.empty(starts[-1], np.int64)
    threads.parallel_for(
        lambda start, stop: _rank_between(rows, bounds, starts, start, stop, ranked),
        len(ranked),
        dealing.WORDS_PER_THREAD // 2,
    )
    return ranked if limit >= len(ranked) else ranked[:limit].copy()


@kernel
def _ranked_kept(words: np.ndarray, fates: np.ndarray, limit: int) -> np.ndarray:
    return rows_of(by_key(having(KEPT, words, fates))[:limit])


@kernel
def _cuts_of_keys(words: np.ndarray) -> np.ndarray:
    samples = np.empty((1, _SAMPLES), np.float32)
    for number in range(_SAMPLES):
        samples[0, number] = words[(len(words) - 1) * number // (_SAMPLES - 1)] >> ROW_BITS
    return new_cuts(samples)


@kernel
def _deal_kept(
    fates: np.ndarray, cuts: np.ndarray, words: np.ndarray, row: np.ndarray, bounds: np.ndarray
) -> None:
    kept = having(KEPT, words, fates)
    keys, piles = np.zeros((1, len(kept) + WIDTH), np.float32), np.empty(len(kept), np.uint16)
    for place, word in enumerate(kept):
        keys[0, place] = np.int32(word >> ROW_BITS)
    for first in range(0, len(kept), WIDTH):
        simd.store(keys, 0, first, cells_of(cuts, 0, simd.load(keys, 0, first)))
    for place in range(len(kept)):
        piles[place] = np.int32(keys[0, place])
    dealing.fill_row(kept, piles, row, bounds)


@kernel
def _rank_between(
    rows: np.ndarray, bounds: np.ndarray, starts: np.ndarray, start: int, stop: int, ranked: np.ndarray
) -> None:
    """Take the piles that begin in `ranked[start:stop]`."""
    for pile in range(len(starts) - 1):
        if start <= starts[pile] < stop:
            own = ranked[starts[pile] :]
            for place, word in enumerate(by_key(dealing.pile_of(rows, bounds, pile))):
                own[place] = word & ROW_MASK
