"""Finds the candidates among one image's class scores, read in place.

One pass at memory speed sums up each anchor: its peak, the class that has it, and a bound on all its other
scores. Only where that bound leaves the answer open are an anchor's scores read again, one by one.
"""

import math
from typing import Any

import numpy as np

from samebits.formulas import exp
from samebits.runtime.cpu import integer_lanes, lane_tuples, memory, simd
from samebits.runtime.cpu.formulas import compiled
from samebits.runtime.cpu.jit import helper, inlined, kernel
from samebits.runtime.cpu.simd import WIDTH

_LINE = 16  # float32 scores in a cache line
_PEAK, _CLASS, _BOUND = range(3)  # the rows of a summary
_sigmoid, _far_below = map(compiled, (exp.sigmoid, exp.far_below))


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

    `floor` and `choice` are as in `ScoreParams`: sigmoid, every_class, nan_wins.
    """
    found = candidates[2]
    summary, floor = np.empty((3, shape[0]), found.dtype), simd.convert(floor, found[0])
    if scores[2] == found.itemsize and shape[1] >= WIDTH:
        _sum_up_rows(scores, shape, floor, summary)
    else:
        _sum_up_columns(scores, shape, floor, summary)

    count = np.uint64(0)  # unsigned indices spare Numba's test for negative ones
    for start in range(0, shape[0], WIDTH):
        if start + WIDTH <= shape[0]:
            peaks = simd.load(summary, _PEAK, start)
            if simd.all_of(peaks < floor):
                continue
            if simd.all_of(simd.load(summary, _BOUND, start) < _bar(peaks, floor, choice)):
                count += _list_peaks(summary, start, floor <= peaks, candidates, count)
                continue
        for anchor in range(np.uint64(start), np.uint64(min(start + WIDTH, shape[0]))):
            count = _list_anchor(scores, shape[1], floor, choice, summary, anchor, candidates, count)

    if choice[0]:
        lanes = memory.zeros(floor, WIDTH)
        for start in range(0, np.int64(count), WIDTH):
            place = np.intp(found.ctypes.data) + start * found.itemsize
            memory.write(place, _sigmoid(memory.read(lanes, place)))
    return np.int64(count)  # type: ignore[return-value]


@inlined
def _bar(peak: Any, floor: float, choice: tuple[bool, bool, bool]) -> Any:
    """No lower score of the anchor matters."""
    if choice[1]:
        return simd.convert(floor, peak)
    return simd.maximum(simd.convert(_far_below(peak), peak) if choice[0] else peak, floor)


@inlined
def _list_peaks(
    summary: np.ndarray, start: int, passing: Any, candidates: tuple[np.ndarray, ...], first: np.uint64
) -> np.uint64:
    """Add the `passing` ones of a register of anchors, whose peaks alone matter. Returns their number."""
    whole = memory.zeros(np.int32(0), WIDTH)
    anchors = integer_lanes.add(simd.lane_numbers(whole), simd.convert(start, whole))
    labels = simd.convert(simd.load(summary, _CLASS, start), whole)
    anchors, labels, peaks = lane_tuples.packed((anchors, labels, simd.load(summary, _PEAK, start)), passing)
    lane_tuples.write((anchors,), (np.intp(candidates[0].ctypes.data), 0), first)
    lane_tuples.write((labels,), (np.intp(candidates[1].ctypes.data), 0), first)
    lane_tuples.write((peaks,), (np.intp(candidates[2].ctypes.data), 0), first)
    return np.uint64(integer_lanes.count(passing))


@inlined
def _list_anchor(
    scores: memory.View,
    classes: int,
    floor: float,
    choice: tuple[bool, bool, bool],
    summary: np.ndarray,
    anchor: int,
    candidates: tuple[np.ndarray, ...],
    first: np.uint64,
) -> np.uint64:
    """Add the anchor's candidates from place `first` on. Returns where they end."""
    (sigmoid, every_class, nan_wins), (anchors, labels, found) = choice, candidates
    peak, count = summary[_PEAK, anchor], first
    bar = _bar(peak, floor, choice)
    if summary[_BOUND, anchor] < bar:  # whether the peak passes is hard to predict, so that has no branch
        anchors[first], labels[first], found[first] = anchor, summary[_CLASS, anchor], peak
        return first + np.uint64(peak >= floor)
    if peak < floor:
        return first
    for label in range(classes):
        score = memory.read(peak, scores[0] + np.intp(anchor) * scores[1] + label * scores[2])
        if score < bar or not (nan_wins or score == score):
            continue
        if count > first and not every_class:
            if not _outranks(score, found[first], sigmoid):
                continue
            count = first
        anchors[count], labels[count], found[count] = anchor, label, score
        count += np.uint64(1)
    return count


@inlined
def _outranks(score: float, best: float, sigmoid: bool) -> bool:
    """The first NaN is the best. Different logits can tie once they are activated."""
    if sigmoid and score != best:
        score, best = _sigmoid(score), _sigmoid(best)
    return best == best and not score <= best


@inlined
def _with_class(state: Any, values: Any, label: Any) -> Any:
    """A NaN makes the bound infinite. A score that is met twice makes it the peak. Both are safe."""
    peak, peak_label, bound = state
    bound = simd.where(values <= math.inf, simd.maximum(simd.minimum(values, peak), bound), math.inf)
    return simd.maximum(values, peak), simd.where(values > peak, label, peak_label), bound


@inlined
def _sum_up_rows(scores: memory.View, shape: tuple[int, int], floor: float, summary: np.ndarray) -> None:
    """Lanes run over classes. A row's peak comes first, ignoring NaN; most rows need no more."""
    lowest, last = simd.convert(-math.inf, memory.zeros(floor, WIDTH)), shape[1] - WIDTH
    for anchor in range(shape[0]):
        row, own = scores[0] + anchor * scores[1], np.uint64(anchor)
        peaks = simd.maximum(memory.read(lowest, row + last * summary.itemsize), lowest)  # `lowest` for a NaN
        for first in range(0, last, WIDTH):
            peaks = simd.maximum(memory.read(lowest, row + first * summary.itemsize), peaks)
        peak = summary[_PEAK, own] = simd.greatest(peaks)
        summary[_CLASS, own], summary[_BOUND, own] = 0, peak
        if peak >= floor:
            state = lowest, lowest, lowest
            for first in range(0, shape[1], WIDTH):
                start = min(first, last)
                numbers = simd.lane_numbers(lowest) + simd.convert(start, floor)
                state = _with_class(state, memory.read(lowest, row + start * summary.itemsize), numbers)
            peaks, labels, bounds = state
            label = simd.greatest(simd.where(peaks < peak, 0.0, simd.maximum(labels, 0.0)))
            others = simd.where((labels < label) | (labels > label), peaks, lowest)
            summary[_CLASS, own], summary[_BOUND, own] = label, simd.greatest(simd.maximum(bounds, others))


@inlined
def _sum_up_columns(scores: memory.View, shape: tuple[int, int], floor: float, summary: np.ndarray) -> None:
    """Lanes run over anchors, for four classes at a time, which is as many streams as memory serves well.

    Scores below `floor` can neither pass nor tie with one that does, so a group of only such may be left out.
    That pays only while few groups are not: the branch is mispredicted.
    """
    (address, anchor_stride, class_stride), (anchors, classes) = scores, shape
    lanes, (width, spacing) = memory.zeros(floor, _LINE), memory.lanes_for(anchors, _LINE)
    for anchor in range(anchors):
        summary[_PEAK, anchor], summary[_CLASS, anchor], summary[_BOUND, anchor] = -math.inf, 0, -math.inf
    groups, needed = (anchors + width - 1) // width, 0
    for first in range(0, classes, 4):
        column, count, stride = (
            address + first * class_stride,
            min(4, classes - first),
            spacing * anchor_stride,
        )
        offsets = (
            0,
            min(1, count - 1) * class_stride,
            min(2, count - 1) * class_stride,
            (count - 1) * class_stride,
        )
        takes_all, needed = 8 * needed > groups, 0
        for group in range(groups):
            start = min(group * width, anchors - width)
            place = column + start * anchor_stride
            if stride == summary.itemsize:  # one test of the stride, and not one for each read
                is_needed = not _all_below(floor, lanes, place, summary.itemsize, offsets)
            else:
                is_needed = not _all_below(floor, lanes, place, stride, offsets)
            needed += is_needed
            if takes_all | is_needed:
                _take_in(summary, start, spacing, (lanes, place, stride, class_stride), first, count)


@inlined
def _all_below(floor: float, lanes: Any, place: int, stride: int, offsets: tuple[int, ...]) -> bool:
    a, b, c, d = place + offsets[0], place + offsets[1], place + offsets[2], place + offsets[3]
    low = (memory.read_spaced(lanes, a, stride) < floor) & (memory.read_spaced(lanes, b, stride) < floor)
    low = (
        low & (memory.read_spaced(lanes, c, stride) < floor) & (memory.read_spaced(lanes, d, stride) < floor)
    )
    for address in (a, b, c, d):
        memory.prefetch(address + memory.AHEAD)
    return simd.all_of(low)


@inlined
def _take_in(summary: np.ndarray, start: int, spacing: int, source: Any, first: int, count: int) -> None:
    lanes, place, stride, class_stride = source
    own = np.intp(summary.ctypes.data) + start * summary.itemsize
    pitch, apart = summary.strides[0], spacing * summary.itemsize
    state = (
        memory.read_spaced(lanes, own + _PEAK * pitch, apart),
        memory.read_spaced(lanes, own + _CLASS * pitch, apart),
        memory.read_spaced(lanes, own + _BOUND * pitch, apart),
    )
    for offset in range(count):
        values = memory.read_spaced(lanes, place + offset * class_stride, stride)
        state = _with_class(state, values, simd.convert(first + offset, lanes))
    memory.write_spaced(own + _PEAK * pitch, apart, state[_PEAK])
    memory.write_spaced(own + _CLASS * pitch, apart, state[_CLASS])
    memory.write_spaced(own + _BOUND * pitch, apart, state[_BOUND])
