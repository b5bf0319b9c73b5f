"""Patterns among the boxes that follow each other in a large input, which a small sample reveals."""

import numpy as np

from samebits.formulas import iou
from samebits.ops.nms.cpu.engine import test_of
from samebits.ops.nms.cpu.fates import GONE
from samebits.ops.nms.cpu.neighbours import box_of
from samebits.ops.nms.cpu.pairs import suppresses
from samebits.runtime.cpu import memory, simd
from samebits.runtime.cpu.formulas import compiled
from samebits.runtime.cpu.jit import inlined, kernel
from samebits.runtime.cpu.radix import ROW_BITS, ROW_MASK

_SAMPLES = 16
_RUN = 12
_intersection_of = compiled(iou.intersection_of)


@kernel
def drop_repeats(engine: np.ndarray, boxes: np.ndarray, words: np.ndarray, fates: np.ndarray) -> bool:
    """Of equal boxes in a row, as a head gives for the classes of one anchor, only the best can be kept.

    Whatever suppresses the best suppresses them all. Otherwise it is kept, and does so itself. Returns
    whether there were enough of them to try.
    """
    repeats = 0
    for number in range(_SAMPLES * (len(words) > 1)):
        place = (len(words) - 1) * number // _SAMPLES
        repeats += _are_equal(boxes, words[place], words[place + 1]) and _suppresses_itself(
            engine, boxes, words[place]
        )
    if 3 * repeats < _SAMPLES:
        return False
    best, suppresses_itself = words[0], False
    for word in words:
        if suppresses_itself and _are_equal(boxes, word, best):
            is_better = word >> ROW_BITS < best >> ROW_BITS
            fates[np.uint64(simd.where(is_better, best, word) & ROW_MASK)] = GONE
            best = simd.where(is_better, word, best)
        else:
            best, suppresses_itself = word, _suppresses_itself(engine, boxes, word)
    return True


@kernel
def slopes_of(boxes: np.ndarray, words: np.ndarray) -> tuple[bool, bool]:
    """Whether scores mostly slope one way along rows of boxes that overlap, and whether all slope one way.

    There each fate hangs on the last, for further than a tile is wide.
    """
    runs = rises = falls = 0
    for number in range(_SAMPLES * (len(words) > _RUN)):
        start, links, ups = (len(words) - _RUN - 1) * number // _SAMPLES, 0, 0
        for place in range(start, start + _RUN):
            box, other = box_of(boxes, words[place] & ROW_MASK), box_of(boxes, words[place + 1] & ROW_MASK)
            links += _intersection_of(box, other) > 0
            ups += words[place + 1] >> ROW_BITS < words[place] >> ROW_BITS
        runs += links == _RUN and (ups == 0 or ups == _RUN)
        step = (words[(len(words) - 1) * (number + 1) // _SAMPLES] >> ROW_BITS) - (words[start] >> ROW_BITS)
        rises, falls = rises + (step < 0), falls + (step > 0)
    return 2 * runs > _SAMPLES, rises == 0 or falls == 0


@inlined
def _suppresses_itself(engine: np.ndarray, boxes: np.ndarray, word: int) -> bool:
    box = box_of(boxes, word & ROW_MASK)
    return suppresses(box, box, test_of(engine))


@inlined
def _are_equal(boxes: np.ndarray, word: int, other: int) -> bool:
    like, first, pitch = memory.zeros(boxes[0, 0], 4), np.intp(boxes.ctypes.data), 4 * boxes.itemsize
    own = memory.read(like, first + (word & ROW_MASK) * pitch)
    return simd.all_of(own == memory.read(like, first + (other & ROW_MASK) * pitch))
