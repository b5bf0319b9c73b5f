"""Hashes labels into segments that the NMS engine takes side by side, and merges what those keep.

Labels that share a segment are still told apart. A source is a box's rank among all, above its 32-bit row.
"""

import torch
import triton
import triton.language as tl

from samebits.ops.nms.cuda.box_table import (
    COUNT,
    BoxTable,
    header_of,
    locate,
    new_table,
    read_header,
    write_header,
)
from samebits.ops.nms.cuda.ranking import copy_entries
from samebits.ops.nms.cuda.sorting import sort_keys
from samebits.ops.nms.params import KeyRange
from samebits.runtime.cuda.bit_sets import highest_bit
from samebits.runtime.cuda.inputs import hashed, passes, read_key
from samebits.runtime.cuda.launch import Kernel, blocks
from samebits.runtime.cuda.results import scratch

BLOCK, MERGING_BLOCK = 1024, 32
BUCKET_BITS = 5


def rank_labels(
    boxes: torch.Tensor,
    scores: torch.Tensor,
    labels: torch.Tensor,
    float64: bool,
    passing: KeyRange,
    shape: int = 0,
) -> BoxTable:
    size, (keys, order) = scores.shape[0], sort_keys(scores, passing)
    grid, label_stride = (blocks(size, BLOCK), 1 << BUCKET_BITS), labels.stride()[0]
    counts = scratch(keys, grid[0] * grid[1], torch.int32)
    _count_members.launch(grid, 8, (counts, labels, order), (size, label_stride), (BUCKET_BITS, BLOCK))
    table = new_table(grid[1], size, size, float64, True, boxes, shape)
    _split_sorted.launch(
        grid,
        8,
        (table.words, boxes, labels, keys, order, counts),
        (size, passing, boxes.stride(), label_stride),
        (float64, BUCKET_BITS, BLOCK),
    )
    return table


def merge_kept(table: BoxTable, sources: torch.Tensor, limit: int, kept: torch.Tensor, report: int) -> None:
    """From the engine's `sources`, write up to `limit` rows, best first, and their number to `report`."""
    grid = blocks(min(table.columns, limit * table.segments), MERGING_BLOCK), 1
    _merge_kept.launch(
        grid, 8, (kept, table.words, sources), (limit, report), (table.segments, MERGING_BLOCK)
    )


@triton.jit
def _members(
    labels: tl.tensor,
    stride: tl.tensor,
    order: tl.tensor,
    size: tl.tensor,
    BITS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> tl.tuple:
    """The program's ranks, their rows, and which are in its segment."""
    ranks = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    rows = tl.load(order + ranks, ranks < size, 0)
    bucket = hashed(read_key(labels, rows, stride, ranks < size), BITS)
    return ranks, rows, (ranks < size) & (bucket == tl.program_id(1))


@Kernel
def _count_members(
    counts: tl.tensor,
    labels: tl.tensor,
    order: tl.tensor,
    size: tl.tensor,
    label_stride: tl.tensor,
    BITS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    member = _members(labels, label_stride, order, size, BITS, BLOCK)[2]
    tl.store(counts + tl.program_id(1) * tl.num_programs(0) + tl.program_id(0), tl.sum(member.to(tl.int32)))


@Kernel
def _split_sorted(
    words: tl.tensor,
    boxes: tl.tensor,
    labels: tl.tensor,
    keys: tl.tensor,
    order: tl.tensor,
    counts: tl.tensor,
    size: tl.tensor,
    passing: tl.tuple,
    box_strides: tl.tuple,
    label_stride: tl.tensor,
    FLOAT64: tl.constexpr,
    BITS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    ranks, rows, member = _members(labels, label_stride, order, size, BITS, BLOCK)
    lanes, first = tl.arange(0, BLOCK), tl.program_id(1) * tl.num_programs(0)
    in_others, in_own = tl.zeros_like(lanes), tl.zeros_like(lanes)
    for start in range(0, first + tl.program_id(0), BLOCK):
        count = tl.load(counts + start + lanes, start + lanes < first + tl.program_id(0), 0)
        in_others += tl.where(start + lanes < first, count, 0)
        in_own += tl.where(start + lanes < first, 0, count)
    offset, before, flags = tl.sum(in_others), tl.sum(in_own), member.to(tl.int32)
    if tl.program_id(0) == tl.num_programs(0) - 1:
        write_header(words, offset, before + tl.sum(flags))
    segment, inputs = (
        locate(words, size, offset, size, FLOAT64, True),
        (boxes, box_strides, labels, label_stride),
    )
    takes_part = passes(tl.load(keys + ranks, member, 0), passing)
    sources = tl.where(takes_part, ranks.to(tl.int64) << 32 | rows, -1)
    copy_entries(segment, before + tl.cumsum(flags, 0) - 1, member, inputs, rows, sources, FLOAT64, True)


@Kernel
def _merge_kept(
    kept: tl.tensor,
    words: tl.tensor,
    sources: tl.tensor,
    limit: tl.tensor,
    report: tl.tensor,
    SEGMENTS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """A source's place is the number of lesser ones, found by a binary search of each segment's."""
    headers = header_of(words, tl.arange(0, SEGMENTS))
    offsets, sizes = read_header(headers)
    counts = tl.load(headers + COUNT).to(tl.int32)
    total, numbers = tl.sum(counts), tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    if tl.program_id(0) == 0:
        tl.store(report.to(tl.int64).to(tl.pointer_type(tl.int64)), tl.minimum(total, limit))
    if tl.program_id(0) * BLOCK < total:
        is_past = tl.cumsum(counts, 0)[None, :] <= numbers[:, None]
        gaps = tl.sum(tl.where(is_past, (sizes - counts)[None, :], 0), 1)
        own = tl.load(sources + numbers + gaps, numbers < total, 0)
        found, step = tl.zeros((BLOCK, SEGMENTS), tl.int32), 1 << highest_bit(tl.max(counts))
        while step > 0:
            exists = found + step <= counts[None, :]
            other = tl.load(sources + offsets[None, :] + (found + step - 1), exists, 0)
            found, step = found + tl.where(exists & (other < own[:, None]), step, 0), step >> 1
        places = tl.sum(found, 1)
        tl.store(kept + places, own.to(tl.int32), (numbers < total) & (places < limit))
