"""`merge_boxes` on a GPU. In the kernels here, a thread has one coordinate of one group."""

import torch
import triton
import triton.language as tl

from samebits.ops.merge_boxes import formulas
from samebits.ops.merge_boxes.cuda.joining import flipped, join, score_of
from samebits.ops.merge_boxes.params import MergeParams
from samebits.ops.nms.cuda.backend import nms
from samebits.ops.nms.cuda.sorting import sort_keys
from samebits.ops.nms.params import EVERY_KEY
from samebits.runtime.cuda.formulas import compiled
from samebits.runtime.cuda.inputs import key_of, read_number
from samebits.runtime.cuda.launch import Kernel, blocks
from samebits.runtime.cuda.outputs import write_number
from samebits.runtime.cuda.results import scratch

HULL_BLOCK, MEAN_BLOCK = 256, 32
MEMBERS_AT_ONCE = 16  # their loads are in flight together

_weight_of, _moment_of, _weighted_mean = map(
    compiled, (formulas.weight_of, formulas.moment_of, formulas.weighted_mean)
)


def merge_boxes(
    boxes: torch.Tensor, scores: torch.Tensor, labels: torch.Tensor | None, params: MergeParams
) -> tuple[torch.Tensor, ...]:
    size = scores.shape[0]
    claims = scratch(boxes, size)
    kept = nms(boxes, scores, labels, params.float64, params.test, EVERY_KEY, size, claims=claims)
    groups, count = scratch(boxes, size), kept.shape[0]
    found = join(boxes, kept, claims, groups, params) if size else groups
    merged = boxes.new_empty(count, 4, dtype=boxes.dtype if boxes.is_floating_point() else torch.float64)
    best = scratch(scores, count, scores.dtype)
    tensors, integers = (merged, best, kept, scores), (count, scores.stride()[0])
    if size and params.weighted:
        _write_means.launch(
            (blocks(4 * count, MEAN_BLOCK), 1),
            1,
            (*tensors, boxes, *sort_keys(found, EVERY_KEY)),
            (*integers, size, size.bit_length(), boxes.stride()),
            (MEAN_BLOCK, MEMBERS_AT_ONCE),
            168,
        )
    elif size:
        _write_hulls.launch((blocks(4 * count, HULL_BLOCK), 1), 8, (*tensors, found), integers, (HULL_BLOCK,))
    return merged, best, kept, groups


@triton.jit
def _copy_scores(best: tl.tensor, sources: tl.tensor, mask: tl.tensor) -> None:
    if best.dtype.element_ty.is_floating():
        write_number(best, read_number(sources, mask), mask)
    else:
        tl.store(best, tl.load(sources, mask), mask)


@Kernel
def _write_hulls(
    merged: tl.tensor,
    best: tl.tensor,
    kept: tl.tensor,
    scores: tl.tensor,
    hulls: tl.tensor,
    count: tl.tensor,
    score_stride: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    places = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    groups, mask = places // 4, places < 4 * count
    rows, bits = tl.load(kept + groups, mask, 0), flipped(tl.load(hulls + places, mask, 0))
    value = bits.to(tl.float32 if bits.dtype == tl.int32 else tl.float64, bitcast=True)
    write_number(merged + places, value + 0.0, mask)
    _copy_scores(best + groups, scores + rows * score_stride, mask & (places % 4 == 0))


@Kernel
def _write_means(
    merged: tl.tensor,
    best: tl.tensor,
    kept: tl.tensor,
    scores: tl.tensor,
    boxes: tl.tensor,
    sorted_keys: tl.tensor,
    sorted_rows: tl.tensor,
    count: tl.tensor,
    score_stride: tl.tensor,
    size: tl.tensor,
    size_bits: tl.tensor,
    box_strides: tl.tuple,
    BLOCK: tl.constexpr,
    MEMBERS: tl.constexpr,
) -> None:
    places = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    groups, mask, sides = places // 4, places < 4 * count, boxes + places % 4 * box_strides[1]
    rows = tl.load(kept + groups, mask, 0)
    own = read_number(sides + rows * box_strides[0], mask).to(tl.float64)
    _copy_scores(best + groups, scores + rows * score_stride, mask & (places % 4 == 0))

    seats, key = tl.zeros_like(places), key_of(score_of(groups))
    for step in range(size_bits.to(tl.int32)):
        ahead = seats + (1 << (size_bits - 1 - step)).to(tl.int32)
        is_before = tl.load(sorted_keys + ahead - 1, ahead <= size, 0) < key
        seats = tl.where(is_before & (ahead <= size), ahead, seats)

    moments, weights, goes_on = tl.zeros_like(own), tl.zeros_like(own), mask
    while tl.max(goes_on.to(tl.int32)) != 0:
        for member in tl.static_range(MEMBERS):
            seat = tl.minimum(seats + member, size - 1)  # no load waits to learn if it is needed
            row = tl.load(sorted_rows + seat)
            goes_on &= (tl.load(sorted_keys + seat) == key) & (seats + member < size)
            weight = _weight_of(read_number(scores + row * score_stride, True).to(tl.float64))
            moment = _moment_of(read_number(sides + row * box_strides[0], True).to(tl.float64), own, weight)
            moments += tl.where(goes_on, moment, 0.0)
            weights += tl.where(goes_on, weight, 0.0)
        seats += MEMBERS
    write_number(merged + places, _weighted_mean(own, moments, weights), mask)
