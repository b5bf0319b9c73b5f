"""NMS of many boxes, in rounds whose parts fit the cache and settle side by side.

A round finds only boxes that are sure to be kept, and all that those suppress. Without both, the greedy rule
gives the others the same fates. So the boxes that are left open are simply the input of the next round.

Where boxes spread out, the parts are `tiles`. Where they pile up, the best few settle first, and what they
keep then *sifts* the rest, in any parts.
"""

import numpy as np

from samebits.ops.nms.cpu import dealing, tiles
from samebits.ops.nms.cpu.claiming import decide_by_tree
from samebits.ops.nms.cpu.engine import settle, suppress
from samebits.ops.nms.cpu.fates import GONE, KEPT, OPEN, Outcome, having
from samebits.ops.nms.cpu.leaves import Rotation
from samebits.ops.nms.cpu.patterns import drop_repeats, slopes_of
from samebits.ops.nms.cpu.settling import STAYS, SURE, new_claims, new_states
from samebits.ops.nms.cpu.tiles import SHARED
from samebits.runtime.cpu import atomics, bit_sets, memory, threads
from samebits.runtime.cpu.jit import helper, inlined, kernel
from samebits.runtime.cpu.radix import ROW_BITS, ROW_MASK, by_key

MIN_BOXES = 8000  # about where rounds begin to pay, on one thread too
TILE, LARGEST_TILE = 1536, 12_288
BEST, SIFTED = 2048, 3072
SAMPLE, PILED = 256, 200  # boxes pile up if a sample of so many keeps fewer than this
MIN_BOXES_IN_TREE = 12_000


def decide(
    engine: np.ndarray, boxes: np.ndarray, rotation: Rotation, words: np.ndarray, outcome: Outcome
) -> None:
    """The fates of `words` are all open, and become final."""
    (fates, owners), is_sloped, is_in_order = outcome, False, False
    if rotation is None:
        if not len(owners) and drop_repeats(engine, boxes, words, fates):
            words = having(OPEN, words, fates)
        is_sloped, is_in_order = slopes_of(boxes, words)
    before = 2 * len(words)
    while MIN_BOXES <= len(words) < 0.7 * before:
        before = len(words)
        if _kept_of_sample(engine, boxes, words, SAMPLE) < PILED:
            _sift(engine, boxes, words, outcome)
            words = having(OPEN, words, fates)
        if len(words) > 0.5 * before and not is_sloped:
            _settle_tiles(engine, boxes, rotation, words, outcome)
            words = having(OPEN, words, fates)
    # The engine's time is quadratic, unless boxes that are near in rank are near in place too.
    if rotation is None and len(words) >= MIN_BOXES_IN_TREE and not (is_sloped and is_in_order):
        decide_by_tree(engine, boxes, words, outcome)
    else:
        _decide_alone(engine, boxes, words.copy(), outcome)


def _settle_tiles(
    engine: np.ndarray, boxes: np.ndarray, rotation: Rotation, words: np.ndarray, outcome: Outcome
) -> None:
    plan = tiles.planned(engine, boxes, rotation, words, TILE)
    count = len(plan[2])
    rows, bounds = dealing.dealt(
        words, count, 2, lambda *chunk: tiles.deal(engine, boxes, rotation, *plan, *outcome, *chunk)
    )
    if not np.count_nonzero(bounds[:, 0]):
        credit = np.array([2 * TILE], np.int64)
        threads.parallel_for(
            lambda start, stop: _settle_between(
                engine, boxes, rows, bounds, start, stop, LARGEST_TILE, credit, outcome
            ),
            count,
            1,
        )


def _sift(engine: np.ndarray, boxes: np.ndarray, words: np.ndarray, outcome: Outcome) -> None:
    best, rest = _parted(words, BEST)
    kept = best[: _decide_alone(engine, boxes, best, outcome)]
    threads.parallel_for(
        lambda start, stop: _sift_by(engine, boxes, kept, rest[start:stop], SIFTED, outcome),
        len(rest),
        SIFTED,
    )


@kernel
def _kept_of_sample(engine: np.ndarray, boxes: np.ndarray, words: np.ndarray, size: int) -> int:
    return suppress(engine, boxes, tiles.sample_of(words, size), size)


@kernel
def _decide_alone(engine: np.ndarray, boxes: np.ndarray, words: np.ndarray, outcome: Outcome) -> int:
    return decide_alone(engine, boxes, words, len(words), outcome)


@inlined
def decide_alone(
    engine: np.ndarray, boxes: np.ndarray, words: np.ndarray, limit: int, outcome: Outcome
) -> int:
    """Like `suppress`, and the boxes past `limit` count as gone."""
    fates, owners = outcome
    for word in words:
        fates[np.uint64(word & ROW_MASK)] = GONE
    count = suppress(engine, boxes, words, limit, owners)
    for row in words[:count]:
        fates[np.uint64(row)] = KEPT
    return count


@kernel
def _parted(words: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """About `count` that rank before all the others, and those."""
    sample = np.empty(256, np.int64)
    for number in range(256):
        place = len(words) * number >> 8
        sample[number] = words[place] >> ROW_BITS << ROW_BITS | place
    bar = by_key(sample)[min(count * 256 // len(words), 255)] & ROW_MASK
    bar |= words[bar] >> ROW_BITS << ROW_BITS
    best, rest, taken = np.empty(len(words), np.int64), np.empty(len(words), np.int64), np.uint64(0)
    for place, word in enumerate(words):
        best[taken] = rest[np.uint64(place - np.int64(taken))] = word
        taken += np.uint64(word >> ROW_BITS << ROW_BITS | place <= bar)
    return best[:taken], rest[: len(words) - np.int64(taken)]


@inlined
def _write(fates: np.ndarray, fate: int, words: np.ndarray, chosen: int) -> None:
    while chosen:
        fates[np.uint64(words[np.uint64(bit_sets.first_of(chosen))] & ROW_MASK)] = fate
        chosen &= chosen - 1


@helper
def _settle_part(
    engine: np.ndarray, boxes: np.ndarray, words: np.ndarray, is_tile: bool, outcome: Outcome
) -> int:
    """Of ranked `words`. Returns how many stay open. Parts that share a box can only find it gone.

    In a tile, a box that was open before it went may yet turn out to have a better owner. If owners count, it
    goes into the next round, and so does its owner so far.
    """
    (fates, owners), states, left = outcome, new_states(len(words)), 0
    stays, sure, claims = states[STAYS], states[SURE], new_claims(len(words), owners)
    for first in range(0, len(words), 64):
        own, shared = words[first : first + 64], 0
        for lane, word in enumerate(own):
            own[lane], shared = word & ~SHARED, shared | (word & SHARED != 0) << lane
        sure[first >> 6] = ~shared
    settle(engine, boxes, words, states, claims)
    for first in range((len(words) - 1) & -64, -1, -64):  # backwards, since an owner comes earlier
        own, gone = words[first : first + 64], ~stays[first >> 6]
        gone &= -1 if len(own) == 64 else (1 << len(own)) - 1
        if len(owners):
            doubted = gone & ~sure[first >> 6] if is_tile else 0
            gone &= ~doubted
            left += bit_sets.size_of(doubted)
            while doubted:
                bit_sets.remove(sure, claims[first + bit_sets.first_of(doubted)], 1)
                doubted &= doubted - 1
            _write_owners(owners, words, claims, first, gone | stays[first >> 6] & sure[first >> 6])
        left += bit_sets.size_of(stays[first >> 6] & ~sure[first >> 6])
        _write(fates, KEPT, own, stays[first >> 6] & sure[first >> 6])
        _write(fates, GONE, own, gone)
    return left


@inlined
def _write_owners(owners: np.ndarray, words: np.ndarray, claims: np.ndarray, first: int, chosen: int) -> None:
    while chosen:
        column, chosen = np.uint64(first + bit_sets.first_of(chosen)), chosen & (chosen - 1)
        owners[np.uint64(words[column] & ROW_MASK)] = (
            words[np.uint32(min(claims[column], np.int32(column)))] & ROW_MASK
        )


@kernel
def _settle_between(
    engine: np.ndarray,
    boxes: np.ndarray,
    rows: np.ndarray,
    bounds: np.ndarray,
    start: int,
    stop: int,
    most: int,
    credit: np.ndarray,
    outcome: Outcome,
) -> None:
    """Tiles that are too large stay open. So do all the rest once most boxes have, as along a chain."""
    for tile in range(start, stop):
        if atomics.load(np.intp(credit.ctypes.data)) < 0:
            return
        words = dealing.pile_of(rows, bounds, tile)
        if 0 < len(words) <= most:
            for word in words:  # they arrive during the sort
                memory.prefetch(np.intp(boxes.ctypes.data) + (word & (SHARED - 1)) * boxes.strides[0])
            left = _settle_part(engine, boxes, by_key(words), True, outcome)
            atomics.add(np.intp(credit.ctypes.data), 2 * len(words) - 3 * left)


@kernel
def _sift_by(
    engine: np.ndarray,
    boxes: np.ndarray,
    kept: np.ndarray,
    words: np.ndarray,
    size: int,
    outcome: Outcome,
) -> None:
    """All of `words` count as shared, so their order does not matter."""
    parts = (len(words) + size - 1) // size
    for number in range(parts):
        own = words[len(words) * number // parts : len(words) * (number + 1) // parts]
        part = np.empty(len(kept) + len(own), np.int64)
        for place, row in enumerate(kept):
            part[place] = row
        for place, word in enumerate(own):
            part[np.uint64(len(kept) + place)] = word | SHARED
        _settle_part(engine, boxes, part, False, outcome)
