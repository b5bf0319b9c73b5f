"""`merge_boxes` on the CPU."""

import numpy as np

from samebits.ops.merge_boxes import formulas
from samebits.ops.merge_boxes.params import MergeParams
from samebits.ops.nms.cpu.backend import nms
from samebits.ops.nms.params import EVERY_KEY
from samebits.runtime.cpu import memory, simd
from samebits.runtime.cpu.formulas import compiled
from samebits.runtime.cpu.jit import kernel, plain

_weight_of, _moment_of, _weighted_mean = map(
    compiled, (formulas.weight_of, formulas.moment_of, formulas.weighted_mean)
)


def merge_boxes(
    boxes: np.ndarray, scores: np.ndarray, labels: np.ndarray | None, params: MergeParams
) -> tuple[np.ndarray, ...]:
    boxes, size = plain(boxes, "f8" if params.float64 else "f4"), len(scores)
    owners = np.empty(size, np.int32)
    indices = nms(boxes, scores, labels, params.float64, params.test, EVERY_KEY, size, "xyxy", owners)
    groups = _groups(indices, owners)
    if params.weighted:
        merged = _weighted_means(boxes, plain(scores, "f8"), indices, groups)
    else:
        merged = _hulls(boxes, indices, groups)
    best = plain(scores.take(indices), scores.dtype.newbyteorder("="))
    if best.dtype.kind == "f":
        best[np.isnan(best)] = np.nan
    return merged, best, indices, groups


@kernel
def _groups(kept: np.ndarray, owners: np.ndarray) -> np.ndarray:
    """The place of each row's owner among the `kept`."""
    places, groups = np.empty(len(owners), np.int32), np.empty(len(owners), np.int64)
    for place, row in enumerate(kept):
        places[np.uint64(row)] = place
    for row, owner in enumerate(owners):
        groups[row] = places[np.uint32(owner)]
    return groups


@kernel
def _hulls(boxes: np.ndarray, kept: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """A box with a NaN is alone in its group."""
    hulls = np.empty((len(kept), 4), boxes.dtype)
    for group, row in enumerate(kept):
        for side in range(4):
            hulls[group, side] = boxes[np.uint64(row), side]
    like, pitch = memory.zeros(boxes[0, 0], 4), 4 * boxes.itemsize
    for row, group in enumerate(groups):
        own = np.intp(hulls.ctypes.data) + group * pitch
        hull, box = memory.read(like, own), memory.read(like, np.intp(boxes.ctypes.data) + row * pitch)
        memory.write(
            own, simd.where(simd.lane_numbers(like) < 2.0, simd.minimum(hull, box), simd.maximum(hull, box))
        )
    flat = hulls.reshape(-1)
    for place, value in enumerate(flat):
        flat[place] = simd.one_nan(value + 0.0)
    return hulls


@kernel
def _weighted_means(
    boxes: np.ndarray, scores: np.ndarray, kept: np.ndarray, groups: np.ndarray
) -> np.ndarray:
    means, weights = np.zeros((len(kept), 4)), np.zeros(len(kept))
    like, first, pitch = memory.zeros(boxes[0, 0], 4), np.intp(boxes.ctypes.data), 4 * boxes.itemsize
    for row in range(np.uint64(len(groups))):
        own, weight = np.uint64(groups[row]), _weight_of(scores[row])
        best = np.uint64(kept[own])
        weights[own] += weight
        box, origin = memory.read(like, first + row * pitch), memory.read(like, first + best * pitch)
        sums = np.intp(means.ctypes.data) + own * 32
        moments = _moment_of(simd.widen(box), simd.widen(origin), simd.convert(weight, simd.widen(like)))
        memory.write(sums, memory.read(moments, sums) + moments)
    for group, row in enumerate(kept):
        for side in range(4):
            mean = _weighted_mean(np.float64(boxes[np.uint64(row), side]), means[group, side], weights[group])
            means[group, side] = simd.one_nan(mean)
    return means
