"""`multibox_prior` and `multibox_detection` on the CPU. Threads take whole images, each in one kernel."""

from typing import Any

import numpy as np

from samebits.ops.heads.cpu.classes import find_candidates, new_candidates
from samebits.ops.heads.cpu.selection import Rules, rules_of, survivors
from samebits.ops.multibox import formulas
from samebits.ops.multibox.params import MultiboxParams, PriorParams
from samebits.runtime.cpu import lane_tuples, memory, simd, threads
from samebits.runtime.cpu.formulas import compiled
from samebits.runtime.cpu.jit import helper, kernel, plain, widened
from samebits.runtime.cpu.radix import rank_rows
from samebits.runtime.cpu.simd import EXP_WIDTH

SCORES_PER_THREAD = 200_000

_prior, _decode_multibox = map(compiled, (formulas.prior, formulas.decode_multibox))


def multibox_prior(_data: np.ndarray, priors: PriorParams) -> np.ndarray:
    result = np.empty((priors.height, priors.width, len(priors.reaches), 4), np.float32)
    _fill_priors(np.array([priors.offsets, priors.steps, *priors.reaches], np.float32), priors.clip, result)
    return result.reshape(1, -1, 4)


def multibox_detection(
    scores: np.ndarray,
    deltas: np.ndarray,
    anchors: np.ndarray,
    variances: tuple[float, ...],
    params: MultiboxParams,
) -> np.ndarray:
    (images, classes, size), scoring, selection = scores.shape, params.scoring, params.selection
    number, score_type = (
        np.float64 if params.float64 else np.float32,
        np.float64 if scoring.float64 else np.float32,
    )
    result = np.empty((images, size, 6), number)
    finding = (size, max(classes - 1, 0)), np.array([scoring.floor], score_type), scoring.choice
    decoding = plain(anchors[0], number), np.array(variances, number), params.clip
    selecting = (
        params.runs_nms,
        tuple(scoring.passing),
        selection.top_k,
        rules_of(selection, classes - 1, params.float64),
    )
    options: tuple[Any, ...] = *finding, *decoding, *selecting

    def detect_between(start: int, stop: int) -> None:
        scored, moves = widened(scores[start:stop, 1:], score_type), plain(deltas[start:stop], number)
        _detect(result[start:stop], memory.view(scored), moves, *options)

    if result.size:
        threads.parallel_for(detect_between, images, 1 + SCORES_PER_THREAD // (1 + classes * size))
    return result


@kernel
def _fill_priors(pairs: np.ndarray, clips: bool, result: np.ndarray) -> None:
    """`pairs` are the offsets, the steps, and then each anchor's reach."""
    for row in range(result.shape[0]):
        for column in range(result.shape[1]):
            for anchor in range(result.shape[2]):
                for axis, cell in enumerate((np.float32(column), np.float32(row))):
                    low, high = _prior(cell, pairs[0, axis], pairs[1, axis], pairs[2 + anchor, axis], clips)
                    result[row, column, anchor, axis] = simd.one_nan(low)
                    result[row, column, anchor, axis + 2] = simd.one_nan(high)


@helper
def _decode(
    sources: np.ndarray,
    ranked: np.ndarray,
    anchors: np.ndarray,
    deltas: np.ndarray,
    variances: np.ndarray,
    clips: bool,
) -> np.ndarray:
    """The first four rows of the result have the corners of each ranked candidate."""
    table, lanes = (
        np.zeros((8, len(ranked) + EXP_WIDTH), anchors.dtype),
        memory.zeros(variances[0], EXP_WIDTH),
    )
    for place, candidate in enumerate(ranked):
        source = sources[candidate]
        for field in range(4):
            table[field, place], table[4 + field, place] = anchors[source, field], deltas[4 * source + field]
    for axis in range(2):
        own = np.intp(table.ctypes.data) + axis * table.strides[0], 2 * table.strides[0]
        for start in range(0, len(ranked), EXP_WIDTH):
            low, high, shift, growth = lane_tuples.read((lanes, lanes, lanes, lanes), own, start)
            ends = _decode_multibox(
                (low, high), (shift, growth), (variances[axis], variances[axis + 2]), clips
            )
            lane_tuples.write((simd.one_nan(ends[0]), simd.one_nan(ends[1])), own, start)
    return table


@kernel
def _detect(
    result: np.ndarray,
    scores: memory.View,
    deltas: np.ndarray,
    shape: tuple[int, int],
    floor: np.ndarray,
    choice: tuple[bool, bool, bool],
    anchors: np.ndarray,
    variances: np.ndarray,
    clips: bool,
    runs_nms: bool,
    passing: tuple[int, ...],
    top_k: int,
    rules: Rules,
) -> None:
    """`floor` has one value, of the scores' type. Only the anchors that get a row are decoded."""
    candidates = sources, labels, found = new_candidates(shape, False, floor)
    for image in range(len(result)):
        own, rows = (scores[0] + image * scores[1], scores[3], scores[2]), result[image]
        count = find_candidates(own, shape, np.float64(floor[0]), choice, candidates)
        ranked = rank_rows(found[:count], passing[0], passing[1], top_k) if runs_nms else np.arange(count)
        corners = np.empty((count, 4), result.dtype)
        ends = _decode(sources, ranked, anchors, deltas[image], variances, clips)
        for place, candidate in enumerate(ranked):
            rows[place, 0], rows[place, 1] = labels[candidate], found[candidate]
            for corner in range(4):
                rows[place, 2 + corner] = corners[candidate, corner] = ends[corner, place]
        for place in range(len(ranked), len(rows)):
            for column in range(6):
                rows[np.uint64(place), column] = -1
        if runs_nms:
            kept, seen = survivors(corners, labels, ranked, *rules), 0
            for place, candidate in enumerate(ranked):
                if seen < len(kept) and kept[seen] == candidate:
                    seen += 1
                else:
                    rows[place, 0] = -1
