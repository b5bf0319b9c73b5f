"""The NMS engine: greedy suppression within a list of words.

A word has a box's row in its low `ROW_BITS` bits, and a 32-bit key above them. A smaller key ranks first, and
of equal keys the earlier in the list. So rows that are already ranked need no key.
"""

import numpy as np

from samebits.ops.nms.cpu.leaves import Rotation
from samebits.ops.nms.cpu.picking import KEY, ROW, new_tables, pick
from samebits.ops.nms.cpu.settling import STAYS, new_claims, new_states, settle
from samebits.runtime.cpu import bit_sets
from samebits.runtime.cpu.jit import inlined
from samebits.runtime.cpu.radix import ROW_BITS, ROW_MASK, by_key


@inlined
def suppress(
    boxes: np.ndarray,
    words: np.ndarray,
    rotation: Rotation,
    test: tuple[int, float],
    limit: int,
    budget: tuple[int, int],
    block: int,
    owners: np.ndarray,
) -> int:
    """Put up to `limit` kept rows at the front of `words`, best first. Returns their number.

    If there are `owners`, each row's becomes the first kept row that suppresses it, or else itself.
    """
    size, count = len(words), 0
    if size < 2 or limit == 0 or test[1] >= 1:  # the last is how callers switch NMS off
        for place, word in enumerate(by_key(words)):
            words[place] = word & ROW_MASK
            if len(owners):
                owners[word & ROW_MASK] = word & ROW_MASK
        return min(size, limit)
    if rotation is None:
        table, tags = new_tables(boxes, words, test[0])
        if test[1] < 0:  # then boxes need not meet, and no index can find them
            budget = 1, size + 1
        count, size = pick(table, tags, size, words, limit, test, budget, owners)
        if size == 0:
            return count
        for place in range(np.uint64(size)):
            words[np.uint64(count) + place] = np.int64(tags[KEY, place]) << ROW_BITS | tags[ROW, place]

    ranked, states = by_key(words[count : count + size]), new_states(size)
    claims = new_claims(size, owners)
    settle(boxes, ranked, rotation, test, limit - count, block, states, claims)
    for column in range(np.uint64(size if len(owners) else 0)):
        owners[np.uint64(ranked[column] & ROW_MASK)] = (
            ranked[np.uint32(min(claims[column], np.int32(column)))] & ROW_MASK
        )
    for first in range(0, size, 64):  # kept rows are written no further on than these are read
        stays = states[STAYS, first >> 6]
        while stays:
            words[np.uint64(count)] = ranked[np.uint64(first + bit_sets.first_of(stays))] & ROW_MASK
            count, stays = count + 1, stays & (stays - 1)
    return min(count, limit)
