"""Searches the tree for the first kept box that suppresses each dropped one."""

import torch
import triton.language as tl

from samebits.ops.nms.cuda import searching
from samebits.ops.nms.cuda.box_table import BoxTable, locate
from samebits.ops.nms.cuda.searching import RANK_BITS
from samebits.ops.nms.cuda.tree import Tree
from samebits.ops.nms.params import OverlapThreshold
from samebits.runtime.cuda.launch import Kernel, blocks
from samebits.runtime.cuda.scalars import from_bits, to_bits

BLOCK = 32


def claim(
    claims: torch.Tensor, is_kept: torch.Tensor, table: BoxTable, test: OverlapThreshold, hulls: Tree
) -> None:
    """Write what `suppress` would, given a flag for each rank."""
    (nodes, ranks, top, room), size = hulls, table.columns
    tensors = claims, is_kept.new_zeros(room), is_kept, nodes, ranks, table.words
    for searches in 0, 1:
        _claim.launch(
            (blocks(size, BLOCK), 1),
            1,
            tensors,
            (searches, size, top, room, *to_bits(test.threshold)),
            (table.float64, table.labelled, test.metric, table.shape, BLOCK),
        )


@Kernel
def _claim(
    claims: tl.tensor,
    marks: tl.tensor,
    is_kept: tl.tensor,
    nodes: tl.tensor,
    ranks: tl.tensor,
    words: tl.tensor,
    searches: tl.tensor,
    size: tl.tensor,
    top: tl.tensor,
    room: tl.tensor,
    threshold_bits: tl.tensor,
    FLOAT64: tl.constexpr,
    LABELLED: tl.constexpr,
    METRIC: tl.constexpr,
    SHAPE: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Before the launch that `searches`, one marks the kept boxes."""
    segment, form = locate(words, size, 0, size, FLOAT64, LABELLED), (top.to(tl.int32), room.to(tl.int32))
    slots = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    leaf = tl.where(slots < size, slots, 0)
    rank = tl.load(ranks + leaf).to(tl.int32)
    bar, kept = rank - 2**RANK_BITS, tl.load(is_kept + rank) != 0
    if searches == 0:
        searching.mark(marks, form, leaf, bar, kept & (slots < size))
    else:
        dropped, threshold = ~kept & (slots < size), from_bits(threshold_bits, FLOAT64)
        first = searching.find_suppressor(
            segment, nodes, marks, form, leaf, rank, bar, dropped, threshold, LABELLED, METRIC, SHAPE, True
        )
        tl.store(claims + tl.load(segment[0] + rank), tl.load(segment[0] + (first + 2**RANK_BITS)), dropped)
