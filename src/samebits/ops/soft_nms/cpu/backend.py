"""`soft_nms` on the CPU."""

import numpy as np

from samebits.ops.nms.cpu.segments import by_label
from samebits.ops.soft_nms.cpu.picking import pick
from samebits.ops.soft_nms.cpu.rising import pick_in_turn
from samebits.ops.soft_nms.params import SoftParams
from samebits.runtime.cpu import simd, threads
from samebits.runtime.cpu.jit import kernel, plain
from samebits.runtime.cpu.keys import key_of
from samebits.runtime.cpu.radix import rank_rows

PATIENCE = 16  # a box costs a new tree about as much as this many leaves cost a search
BOXES_PER_THREAD = 1000


def soft_nms(
    boxes: np.ndarray, scores: np.ndarray, labels: np.ndarray | None, params: SoftParams, limit: int
) -> tuple[np.ndarray, np.ndarray]:
    boxes = plain(boxes, "f8" if params.float64 else "f4")
    scores = plain(scores, "f4" if scores.dtype.kind == "f" and scores.itemsize <= 4 else "f8")
    if params.has_rising_scores(scores):
        rows, bounds = by_label(_passing_rows(scores, *params.passing), labels)
        kinds = np.zeros(len(scores), np.int64)
        kinds[rows] = np.repeat(np.arange(len(bounds) - 1), np.diff(bounds))
        return pick_in_turn(boxes, scores, kinds, rows, params, limit)
    first, last = params.active
    # A pick depends only on better ones. So a higher threshold gives the start of the result, for less work.
    top = 8 * limit + 256
    while 4 * top <= len(scores) and (bar := _key_at(scores, first, last, top)) < last:
        picks = _ranked(_lowered(boxes, scores, labels, params, bar, limit), first, bar, limit)
        if len(picks[0]) == limit:
            return picks
        top *= 6
    return _ranked(_lowered(boxes, scores, labels, params, last, limit), *params.passing, limit)


def _lowered(
    boxes: np.ndarray,
    scores: np.ndarray,
    labels: np.ndarray | None,
    params: SoftParams,
    last: int,
    limit: int,
) -> np.ndarray:
    """Final for each label's first `limit` picks up to the key `last`. Its other boxes rank after those."""
    lowered, rows = scores.copy(), _passing_rows(scores, params.passing.first, last)
    if len(rows) > 1 and params.threshold < 1:
        rows, bounds = by_label(rows, labels)
        options = params.threshold, params.sigma, last, limit, PATIENCE
        threads.parallel_for(
            lambda start, stop: _pick_between(boxes, lowered, rows, bounds, start, stop, *options),
            len(rows),
            BOXES_PER_THREAD if len(bounds) > 2 else len(rows),
        )
    return lowered


@kernel
def _key_at(scores: np.ndarray, first: int, last: int, top: int) -> int:
    """The key just before that of the last of the `top` best scores. `last`, if so many do not pass."""
    ranked = rank_rows(scores, first, last, top)
    return key_of(scores[ranked[-1]]) - 1 if len(ranked) == top else last


@kernel
def _passing_rows(scores: np.ndarray, first: int, last: int) -> np.ndarray:
    rows, count = np.empty(len(scores), np.int64), np.uint64(0)
    for row, score in enumerate(scores):
        rows[count] = row
        count += np.uint64(first <= key_of(score) <= last)
    return rows[:count]


@kernel
def _pick_between(
    boxes: np.ndarray,
    scores: np.ndarray,
    rows: np.ndarray,
    bounds: np.ndarray,
    start: int,
    stop: int,
    threshold: float,
    sigma: float,
    last: int,
    limit: int,
    patience: int,
) -> None:
    """Take the segments that begin in `rows[start:stop]`."""
    for segment in range(len(bounds) - 1):
        if start <= bounds[segment] < stop:
            own, count = rows[bounds[segment] : bounds[segment + 1]], 0
            while len(own) > 1 and count < limit:
                more, left = pick(boxes, scores, own, limit - count, (threshold, sigma, last), patience)
                own, count = own[:left], count + more


@kernel
def _ranked(scores: np.ndarray, first: int, last: int, limit: int) -> tuple[np.ndarray, np.ndarray]:
    """With no score rising, the order of the picks is that of their final scores."""
    picks = rank_rows(scores, first, last, limit).copy()
    decayed = np.empty(len(picks), scores.dtype)
    for place, row in enumerate(picks):
        decayed[place] = simd.one_nan(scores[row])
    return picks, decayed
