"""`nms` and `batched_nms` on the CPU."""

import functools
from collections.abc import Callable
from typing import Any, cast

import numpy as np
from numba import int64, typeof

from samebits.formulas import iou
from samebits.ops.box_iou.cpu.rotated_table import FORMATS
from samebits.ops.nms.cpu import rounds
from samebits.ops.nms.cpu.engine import engine_for, suppress
from samebits.ops.nms.cpu.fates import KEPT, OPEN, having, ranked_kept, rows_of
from samebits.ops.nms.cpu.leaves import Rotation
from samebits.ops.nms.cpu.segments import grouped_by_label
from samebits.ops.nms.params import EVERY_KEY, KeyRange, OverlapThreshold, checked_options
from samebits.runtime.cpu import memory, threads
from samebits.runtime.cpu.borrowing import address_of, array_at
from samebits.runtime.cpu.formulas import compiled
from samebits.runtime.cpu.jit import kernel, plain
from samebits.runtime.cpu.keys import key_of, sortable
from samebits.runtime.cpu.radix import ROW_BITS, ROW_MASK, by_key, rank_rows

BOXES_PER_THREAD = 2000

_FLOAT32, _FLOAT64 = np.dtype("f4"), np.dtype("f8")
_NO_OWNERS = np.empty(0, np.int32)
_from_xywh, _from_cxcywh = map(compiled, (iou.from_xywh, iou.from_cxcywh))


def nms(
    boxes: np.ndarray,
    scores: np.ndarray,
    labels: np.ndarray | None,
    float64: bool,
    test: OverlapThreshold,
    passing: KeyRange,
    limit: int,
    fmt: str = "xyxy",
    owners: np.ndarray = _NO_OWNERS,
) -> np.ndarray:
    """With no limit, it can also fill int32 `owners`, as in `suppress`."""
    rotation, scores, size = FORMATS.get(fmt), sortable(scores), len(scores)
    if rotation and boxes.dtype == _FLOAT32:  # the engine widens those as it reads them
        float64 = False
    boxes, engine = plain(boxes, _FLOAT64 if float64 else _FLOAT32), engine_for(float64, fmt, test)
    if fmt in ("xywh", "cxcywh"):
        boxes = _corners(boxes, fmt == "cxcywh")
    most = rounds.MIN_BOXES if test.threshold < 1 else size + 1
    top = _enough_for(limit)
    while 2 * top <= size:
        ranked = rank_rows(scores, *passing, top)
        is_all, kept = len(ranked) < top, _among(engine, boxes, rotation, ranked, labels, limit, most, owners)
        if is_all or len(kept) == limit:
            return kept
        top *= 6
    is_wide = scores.itemsize == 8  # such keys do not fit the engine's words
    words = rank_rows(scores, *passing, size) if is_wide else _words(scores, *passing)
    return _among(engine, boxes, rotation, words, labels, limit, most, owners)


@functools.lru_cache(maxsize=256)
def direct_call(
    iou_threshold: float, score_threshold: float | None, max_output: int | None, metric: str
) -> tuple[Callable[[int, int, int, int], np.ndarray], int]:
    """It takes the handles of float32 boxes and scores and of int64 labels, and their number.

    Also the number from which `nms` has a better way.
    """
    test, passing, limit = checked_options(
        iou_threshold, score_threshold, max_output, metric, False, "float32"
    )
    options = np.array([*passing, limit, *engine_for(False, "xyxy", test)], np.int64)
    call = functools.partial(cast(Any, _directly).compile((typeof(options), *[int64] * 4)), options)
    return call, min(rounds.MIN_BOXES, 2 * BOXES_PER_THREAD, 2 * _enough_for(limit))


def _enough_for(limit: int) -> int:
    """A box's fate depends only on better boxes, so a limit is met from the best few where possible."""
    return 4 * limit + 256


def _among(
    engine: np.ndarray,
    boxes: np.ndarray,
    rotation: Rotation,
    words: np.ndarray,
    labels: np.ndarray | None,
    limit: int,
    most: int,
    owners: np.ndarray,
) -> np.ndarray:
    """`most` boxes or more take `rounds`."""
    if labels is None and len(words) < most:
        return _kept_rows(engine, boxes, words, limit, owners)
    fates = np.full(len(boxes), OPEN, np.uint8)
    if labels is None:
        rounds.decide(engine, boxes, rotation, words, (fates, owners))
        return ranked_kept(words, fates, limit)
    grouped, bounds = grouped_by_label(words, sortable(labels))

    def decide_between(start: int, stop: int) -> None:
        while (
            large := _decide_between(engine, boxes, grouped, bounds, start, stop, most, limit, fates, owners)
        ) >= 0:
            start = int(bounds[large + 1])
            rounds.decide(engine, boxes, rotation, grouped[bounds[large] : start], (fates, owners))

    threads.parallel_for(decide_between, len(words), BOXES_PER_THREAD)
    return ranked_kept(words, fates, limit)


@kernel
def _directly(options: np.ndarray, located: int, scored: int, labelled: int, size: int) -> np.ndarray:
    first, last, limit, engine = options[0], options[1], options[2], options[3:]
    boxes = array_at(address_of(located), (size, 4), np.float32(0))
    words = _words(array_at(address_of(scored), (size,), np.float32(0)), first, last)
    no_owners = engine.view(np.int32)[:0]
    if not labelled:
        return _kept_rows(engine, boxes, words, limit, no_owners)
    grouped, bounds = grouped_by_label(words, array_at(address_of(labelled), (size,), np.int64(0)))
    fates = np.empty(size, np.uint8)
    _decide_between(engine, boxes, grouped, bounds, 0, size, size + 1, limit, fates, no_owners)
    return rows_of(by_key(having(KEPT, words, fates))[:limit])


@kernel
def _corners(boxes: np.ndarray, is_centred: bool) -> np.ndarray:
    corners = np.empty_like(boxes)
    for row in range(len(boxes)):
        numbers = boxes[row, 0], boxes[row, 1], boxes[row, 2], boxes[row, 3]
        box = _from_cxcywh(*numbers) if is_centred else _from_xywh(*numbers)
        corners[row, 0], corners[row, 1], corners[row, 2], corners[row, 3] = box[:4]
    return corners


@kernel
def _words(scores: np.ndarray, first: int, last: int) -> np.ndarray:
    words, count = np.empty(len(scores), np.int64), np.uint64(0)
    for row in range(len(scores)):
        words[row] = key_of(scores[row]) << ROW_BITS | row
    if first == EVERY_KEY.first and last == EVERY_KEY.last:
        return words
    for word in words:
        words[count] = word
        count += np.uint64((first <= word >> ROW_BITS) & (word >> ROW_BITS <= last))
    return words[:count]


@kernel
def _kept_rows(
    engine: np.ndarray, boxes: np.ndarray, words: np.ndarray, limit: int, owners: np.ndarray
) -> np.ndarray:
    return rows_of(words[: suppress(engine, boxes, words, limit, owners)])


@kernel
def _decide_between(
    engine: np.ndarray,
    boxes: np.ndarray,
    words: np.ndarray,
    bounds: np.ndarray,
    start: int,
    stop: int,
    most: int,
    limit: int,
    fates: np.ndarray,
    owners: np.ndarray,
) -> int:
    """Take the segments that begin in `words[start:stop]`, up to one of `most` boxes. Returns that, or -1."""
    for segment in range(len(bounds) - 1):
        if start <= bounds[segment] < stop:
            own = words[bounds[segment] : bounds[segment + 1]]
            if len(own) >= most:
                return segment
            for word in words[bounds[segment + 1] :][: len(own) * (len(words) >> 16 > 0)]:
                memory.prefetch(np.intp(boxes.ctypes.data) + (word & ROW_MASK) * boxes.strides[0])
            rounds.decide_alone(engine, boxes, own, limit, (fates, owners))
    return -1
