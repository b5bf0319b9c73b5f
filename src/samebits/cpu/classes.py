"""Finds the candidates among one image's class scores, read in place.

One pass at memory speed sums up each anchor: its peak, the class that has it, and a bound on all its other
scores. Only where that bound leaves the answer open are an anchor's scores read again, one by one.
"""

import math
from typing import Any

import numpy as np

from samebits.cpu import memory, simd
from samebits.cpu.formulas import exp
from samebits.cpu.jit import helper, inlined, kernel
from samebits.cpu.simd import WIDTH

_PEAK, _CLASS, _BOUND = range(3)  # the rows of a summary
_sigmoid, _far_below = exp.sigmoid, exp.far_below


@helper
def new_candidates(shape: tuple[int, int], every_class: bool, like: np.ndarray) -> tuple[np.ndarray, ...]:
    """Room for anchors, classes and scores."""
    room = shape[0] * (shape[1] if every_class else 1) + WIDTH
    return np.empty(room, np.int32), np.empty(room, np.int32), np.empty(room, like.dtype)


@kernel
def find_candidates(
    scores: memory.View,
    shape: tuple[int, int],
    floor: float,
    choice: tuple[bool, bool, bool],
    candidates: tuple[np.ndarray, ...],
) -> int:
    """List the (A, C) scores that pass, in order, with NaNs and a few others. Returns their number.

    `floor` and `choice` are as in `Scoring`: sigmoid, every_class, nan_wins.
    """
    (sigmoid, every_class, nan_wins), (anchors, labels, found) = choice, candidates
    summary = np.empty((3, shape[0]), found.dtype)
    floor = simd.convert(floor, found[0])
    if scores[2] == found.itemsize and shape[1] >= WIDTH:
        _sum_up_rows(scores, shape, summary)
    else:
        _sum_up_columns(scores, shape, floor, summary)

    count = np.uint64(0)  # unsigned indices spare Numba's test for negative ones
    for anchor in range(shape[0]):
        peak = summary[_PEAK, np.uint64(anchor)]
        if peak < floor:
            continue
        bar = floor if every_class else simd.convert(_far_below(peak), peak) if sigmoid else peak
        first = count
        if summary[_BOUND, np.uint64(anchor)] < bar:
            anchors[count], labels[count], found[count] = anchor, summary[_CLASS, np.uint64(anchor)], peak
            count += np.uint64(1)
            continue
        for label in range(shape[1]):
            score = memory.read(peak, scores[0] + anchor * scores[1] + label * scores[2])
            if score < bar or not (nan_wins or score == score):
                continue
            if count > first and not every_class:
                if not _outranks(score, found[first], sigmoid):
                    continue
                count = first
            anchors[count], labels[count], found[count] = anchor, label, score
            count += np.uint64(1)

    if sigmoid:
        lanes = memory.zeros(floor, WIDTH)
        for start in range(0, np.int64(count), WIDTH):
            place = np.intp(found.ctypes.data) + start * found.itemsize
            memory.write(place, _sigmoid(memory.read(lanes, place)))
    return np.int64(count)  # type: ignore[return-value]


@inlined
def _outranks(score: float, rival: float, sigmoid: bool) -> bool:
    """The first NaN is the best. Different logits can tie once they are activated."""
    if sigmoid and score != rival:
        score, rival = _sigmoid(score), _sigmoid(rival)
    return rival == rival and not score <= rival


@inlined
def _sum_up_rows(scores: memory.View, shape: tuple[int, int], summary: np.ndarray) -> None:
    """Lanes run over classes, which are cheap to read again: so this takes only the peak, ignoring NaN."""
    lowest = simd.convert(-math.inf, memory.zeros(summary[0, 0], WIDTH))
    stride, last = WIDTH * summary.itemsize, (shape[1] - WIDTH) * summary.itemsize
    for anchor in range(shape[0]):
        row = scores[0] + anchor * scores[1]
        peak = simd.maximum(memory.read(lowest, row + last), lowest)  # the second argument for a NaN
        for step in range((shape[1] - 1) // WIDTH):
            peak = simd.maximum(memory.read(lowest, row + step * stride), peak)
        summary[_PEAK, np.uint64(anchor)], summary[_BOUND, np.uint64(anchor)] = simd.greatest(peak), math.inf


@inlined
def _sum_up_columns(scores: memory.View, shape: tuple[int, int], floor: float, summary: np.ndarray) -> None:
    """Lanes run over anchors, for four classes at a time: the processor can still fetch that many ahead.

    Scores below `floor` can neither pass nor tie with one that does, so they are left out where all are.
    """
    (address, anchor_step, class_step), (anchors, classes) = scores, shape
    lanes, (width, spread) = memory.zeros(floor, WIDTH), memory.lanes_for(anchors, WIDTH)
    for anchor in range(anchors):
        summary[_PEAK, anchor], summary[_CLASS, anchor], summary[_BOUND, anchor] = -math.inf, 0, -math.inf
    for first in range(0, classes, 4):
        column, count, step = address + first * class_step, min(4, classes - first), spread * anchor_step
        offsets = min(1, count - 1) * class_step, min(2, count - 1) * class_step, (count - 1) * class_step
        for group in range((anchors + width - 1) // width):
            start = min(group * width, anchors - width)
            place = column + start * anchor_step
            low = memory.read_spaced(lanes, place, step) < floor
            for offset in offsets:
                low = low & (memory.read_spaced(lanes, place + offset, step) < floor)
            if not simd.all_of(low):
                _take_in(summary, start, spread, (lanes, place, step, class_step), first, count)


@inlined
def _take_in(summary: np.ndarray, start: int, spread: int, source: Any, first: int, count: int) -> None:
    """A NaN makes the bound infinite. A score that is met twice makes it the peak. Both are safe."""
    lanes, place, step, class_step = source
    own = np.intp(summary.ctypes.data) + start * summary.itemsize
    pitch, apart = summary.strides[0], spread * summary.itemsize
    peak = memory.read_spaced(lanes, own, apart)
    label = memory.read_spaced(lanes, own + _CLASS * pitch, apart)
    bound = memory.read_spaced(lanes, own + _BOUND * pitch, apart)
    for offset in range(count):
        values = memory.read_spaced(lanes, place + offset * class_step, step)
        bound = simd.where(values <= math.inf, simd.maximum(simd.minimum(values, peak), bound), math.inf)
        label = simd.where(values > peak, simd.convert(first + offset, lanes), label)
        peak = simd.maximum(values, peak)
    memory.write_spaced(own, apart, peak)
    memory.write_spaced(own + _CLASS * pitch, apart, label)
    memory.write_spaced(own + _BOUND * pitch, apart, bound)
