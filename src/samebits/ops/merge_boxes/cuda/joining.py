"""Finds each box's group, which is the place among the kept of the box that claims it.

A hull is four integers that sort like its coordinates, which any order of atomic steps leaves the same.
"""

import torch
import triton
import triton.language as tl

from samebits.ops.merge_boxes.params import MergeParams
from samebits.runtime.cuda.inputs import read_coordinates, worst_key
from samebits.runtime.cuda.launch import Kernel, blocks
from samebits.runtime.cuda.results import scratch

BLOCK = 256


def join(
    boxes: torch.Tensor, kept: torch.Tensor, claims: torch.Tensor, groups: torch.Tensor, params: MergeParams
) -> torch.Tensor:
    """Fill in `groups`. Returns the hulls, or for weighted means scores that sort the boxes by group."""
    size, count, weighted = groups.shape[0], kept.shape[0], params.weighted
    if weighted:
        found = scratch(boxes, size, torch.float32)
    else:
        found = scratch(boxes, 4 * count, torch.int64 if params.float64 else torch.int32)
    tensors, strides, constants = (groups, found, claims, boxes), boxes.stride(), (weighted, BLOCK)
    _open_groups.launch((blocks(count, BLOCK), 1), 8, (*tensors, kept), (count, strides), constants)
    _join.launch((blocks(size, BLOCK), 1), 8, tensors, (size, strides), constants)
    return found


@triton.jit
def flipped(bits: tl.tensor) -> tl.tensor:
    """A float's bits as an integer that sorts like it, and back."""
    return tl.where(bits < 0, bits ^ worst_key(bits), bits)


@triton.jit
def score_of(groups: tl.tensor) -> tl.tensor:
    """Exact, since there are at most 2^24."""
    return (-groups).to(tl.float32)


@triton.jit
def _read_hull(
    hulls: tl.tensor, boxes: tl.tensor, strides: tl.tuple, rows: tl.tensor, mask: tl.tensor
) -> tl.tuple:
    kind: tl.constexpr = hulls.dtype.element_ty
    box = read_coordinates(boxes, rows, strides[0], strides[1], mask, kind == tl.int64)
    hull: tl.tuple = ()
    for side in tl.static_range(4):
        hull += (flipped(box[side].to(kind, bitcast=True)),)
    return hull


@Kernel
def _open_groups(
    groups: tl.tensor,
    hulls: tl.tensor,
    claims: tl.tensor,
    boxes: tl.tensor,
    kept: tl.tensor,
    count: tl.tensor,
    strides: tl.tuple,
    WEIGHTED: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """A kept box claims itself."""
    places = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    rows = tl.load(kept + places, places < count, 0)
    tl.store(groups + rows, places, places < count)
    tl.store(claims + rows, rows, places < count)
    if not WEIGHTED:
        hull = _read_hull(hulls, boxes, strides, rows, places < count)
        for side in tl.static_range(4):
            tl.store(hulls + 4 * places + side, hull[side], places < count)


@Kernel
def _join(
    groups: tl.tensor,
    found: tl.tensor,
    claims: tl.tensor,
    boxes: tl.tensor,
    size: tl.tensor,
    strides: tl.tuple,
    WEIGHTED: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    rows = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    claimers = tl.load(claims + rows, rows < size, 0)
    group, is_dropped = tl.load(groups + claimers, rows < size, 0), (rows < size) & (claimers != rows)
    tl.store(groups + rows, group, is_dropped)
    if WEIGHTED:
        tl.store(found + rows, score_of(group), rows < size)
    else:
        hull = _read_hull(found, boxes, strides, rows, is_dropped)
        for side in tl.static_range(2):
            tl.atomic_min(found + 4 * group + side, hull[side], is_dropped, sem="relaxed")
            tl.atomic_max(found + 4 * group + side + 2, hull[side + 2], is_dropped, sem="relaxed")
