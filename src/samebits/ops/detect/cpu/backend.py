"""`detect` on the CPU. Threads take whole images, each in one kernel."""

import functools
import math
from typing import Any

import numpy as np

from samebits.ops.detect.cpu.likely_cut import likely_cut
from samebits.ops.detect.cpu.loading import keep_wanted, load_corners, load_rotated
from samebits.ops.detect.cpu.scaling import scale_back
from samebits.ops.detect.cpu.softmax import find_probable
from samebits.ops.detect.params import DetectParams, Scaling
from samebits.ops.heads.cpu.classes import find_candidates, new_candidates
from samebits.ops.heads.cpu.image_sizes import size_rows
from samebits.ops.heads.cpu.selection import Rules, rules_of, select
from samebits.ops.heads.params import ImageSizes
from samebits.runtime.cpu import memory, simd, threads
from samebits.runtime.cpu.jit import kernel, widened
from samebits.runtime.cpu.radix import rank_rows

SCORES_PER_THREAD = 500_000
_SOFTMAX_COST = 8  # of a logit, in scores that are only compared


def detect(
    boxes: np.ndarray, scores: np.ndarray, sizes: ImageSizes, scaling: Scaling | None, params: DetectParams
) -> tuple[np.ndarray, ...]:
    """Boxes and scores come back in the types of their arithmetic."""
    (images, anchors, _), classes, scoring = scores.shape, params.classes, params.scoring
    number, score_type = (
        np.float64 if params.float64 else np.float32,
        np.float64 if scoring.float64 else np.float32,
    )
    result = (
        np.empty((images, params.slots, params.columns), number),
        np.empty((images, params.slots), score_type),
        np.empty((images, params.slots), np.int64),
        np.empty((images, params.slots), np.int64),
        np.empty(images, np.int64),
    )
    if not images or not params.selection.limit:
        for array, padding in zip(result, (0, 0, -1, -1, 0), strict=True):
            array.fill(padding)
        return result
    limits = size_rows(sizes, images, number)
    arguments: tuple[Any, ...] = (
        (anchors, classes),
        *_arguments_of(params),
        sizes is not None,
        limits,
        *result,
    )

    def detect_between(start: int, stop: int) -> None:
        located, scored = widened(boxes[start:stop], number), widened(scores[start:stop], score_type)
        view = memory.view(located)
        views = view if located.ndim == 4 else (*view[:3], 0, view[3]), memory.view(scored)
        _detect(start, stop, *views, *arguments)

    work = anchors * classes * (_SOFTMAX_COST if params.softmax else 1)
    threads.parallel_for(detect_between, images, 1 + SCORES_PER_THREAD // work)
    if scaling is not None:
        scale_back(result[0], result[4], sizes, scaling)
    return result


@functools.lru_cache(maxsize=256)
def _arguments_of(params: DetectParams) -> tuple[Any, ...]:
    """Those of the kernel from `floor` to `guesses`."""
    scoring, wanted = params.scoring, params.wanted
    # A flag for each label up to the last that is wanted, and one for all the rest.
    flags = np.empty(0, np.bool_) if wanted is None else np.isin(np.arange(wanted[-1] + 2), wanted)
    is_thinned = params.suppresses or wanted is not None or not math.isnan(params.min_size)
    return (
        *(scoring.floor, scoring.choice, tuple(scoring.passing), params.first_class),
        None if params.softmax is None else tuple(params.softmax),
        *(params.fmt, params.min_size, flags, params.selection.top_k),
        rules_of(params.selection, params.classes, params.float64) if params.suppresses else None,
        None if is_thinned or params.softmax or not scoring.every_class else True,
    )


@kernel
def _detect(
    start: int,
    stop: int,
    boxes: memory.View,
    scores: memory.View,
    shape: tuple[int, int],
    floor: float,
    choice: tuple[bool, bool, bool],
    passing: tuple[int, ...],
    first_class: int,
    softmax: tuple[int, float] | None,
    fmt: int,
    min_size: float,
    wanted: np.ndarray,
    top_k: int,
    rules: Rules | None,
    guesses: bool | None,
    clips: bool,
    limits: np.ndarray,
    all_boxes: np.ndarray,
    all_scores: np.ndarray,
    all_labels: np.ndarray,
    all_anchors: np.ndarray,
    counts: np.ndarray,
) -> None:
    """The views begin at image `start`. No branch is compiled that needs an argument which is None."""
    candidates = anchors, labels, found = new_candidates(shape, choice[1], all_scores)
    columns = all_boxes.shape[2]
    for image in range(start, stop):
        own_scores = scores[0] + (image - start) * scores[1] + first_class * scores[3], scores[2], scores[3]
        own_boxes = (
            boxes[0] + (image - start) * boxes[1] + first_class * boxes[3],
            boxes[2],
            boxes[3],
            boxes[4],
        )
        loading = fmt, clips, limits[image, 1], limits[image, 0], min_size
        bar, guess = floor, -math.inf
        if guesses is not None:
            bar, guess = likely_cut(own_scores, shape, floor, choice[0], top_k, found)
        while True:
            if softmax is None:
                count = find_candidates(own_scores, shape, bar, choice, candidates)
            if softmax is not None:
                count = find_probable(own_scores, shape, first_class, softmax, bar, choice[1], candidates)
            if len(wanted):
                count = keep_wanted(wanted, candidates, count)
            loaded = np.empty((count, columns), all_boxes.dtype)
            if columns == 4:
                count = load_corners(own_boxes, loading, candidates, loaded)
            else:
                count = load_rotated(own_boxes, min_size, candidates, loaded)
            if rules is None:
                kept = rank_rows(found[:count], passing[0], passing[1], top_k)
            if rules is not None:
                kept = select(loaded, found[:count], labels, passing, top_k, rules)
            if bar == floor or (len(kept) == top_k and found[kept[-1]] >= guess):
                break
            bar = floor
        counts[image] = len(kept)
        for slot in range(all_scores.shape[1]):
            filled = slot < len(kept)
            row = kept[slot] if filled else 0
            for column in range(columns):
                all_boxes[image, slot, column] = simd.one_nan(loaded[row, column]) if filled else 0
            all_scores[image, slot] = simd.one_nan(found[row]) if filled else 0
            all_labels[image, slot] = labels[row] + first_class if filled else -1
            all_anchors[image, slot] = anchors[row] if filled else -1
