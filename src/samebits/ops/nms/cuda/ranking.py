"""Ranks boxes by score into a table for the NMS engine."""

import torch
import triton
import triton.language as tl

from samebits.ops.box_iou.cuda.boxes import read_box
from samebits.ops.nms.cuda import sorting
from samebits.ops.nms.cuda.box_table import BoxTable, new_table, open_image, put
from samebits.ops.nms.params import KeyRange
from samebits.runtime.cuda.inputs import passes, read_key
from samebits.runtime.cuda.launch import Kernel, blocks

MAX_BOXES_COUNTED = 8192  # about where its time passes that of a second launch
COUNTING_BLOCK, COUNTING_CHUNK, COUNTING_WARPS = 16, 512, 4
COPYING_BLOCK = 256


def rank_all(
    boxes: torch.Tensor,
    scores: torch.Tensor,
    labels: torch.Tensor | None,
    float64: bool,
    passing: KeyRange,
    shape: int = 0,
) -> BoxTable:
    """One segment, whose sources are rows. There is at least one box. Formats are left to `formats`."""
    size, labelled = scores.shape[0], labels is not None
    labels = scores if labels is None else labels  # then never read
    table = new_table(1, size, size, float64, labelled, boxes, shape)
    layout = size, passing, boxes.stride(), labels.stride()[0]
    if size <= MAX_BOXES_COUNTED:
        rank_by_counting.launch(
            (blocks(size, COUNTING_BLOCK), 1),
            COUNTING_WARPS,
            (table.words, boxes, labels, scores),
            (*layout, scores.stride()[0]),
            (float64, labelled, COUNTING_BLOCK, COUNTING_CHUNK),
        )
        return table
    keys, rows, run = sorting.sort_into_runs(scores, passing)
    block, runs = (sorting.MERGING_BLOCK, sorting.RUNS_AT_ONCE) if run < size else (COPYING_BLOCK, 1)
    _merge_into_table.launch(
        (blocks(size, block), 1),
        sorting.MERGING_WARPS,
        (table.words, boxes, labels, keys, rows),
        (*layout, run),
        (float64, labelled, block, runs),
    )
    return table


@triton.jit
def copy_entries(
    segment: tl.tuple,
    ranks: tl.tensor,
    mask: tl.tensor,
    inputs: tl.tuple,
    rows: tl.tensor,
    sources: tl.tensor,
    FLOAT64: tl.constexpr,
    LABELLED: tl.constexpr,
) -> None:
    boxes, box_strides, labels, label_stride = inputs
    box = read_box(boxes, rows, box_strides[0], box_strides[1], mask, "xyxy", FLOAT64)
    label = read_key(labels, rows, label_stride, mask).to(tl.int64) if LABELLED else rows
    put(segment, ranks, mask, (box[0], box[1], box[2], box[3], box[4], label), sources, LABELLED)


@Kernel
def rank_by_counting(
    words: tl.tensor,
    boxes: tl.tensor,
    labels: tl.tensor,
    scores: tl.tensor,
    size: tl.tensor,
    passing: tl.tuple,
    box_strides: tl.tuple,
    label_stride: tl.tensor,
    score_stride: tl.tensor,
    FLOAT64: tl.constexpr,
    LABELLED: tl.constexpr,
    BLOCK: tl.constexpr,
    CHUNK: tl.constexpr,
) -> None:
    """A box's rank is the number of boxes ahead of it: quadratic work, but one launch with no passes."""
    segment = open_image(words, size, size, FLOAT64, LABELLED)
    size = size.to(tl.int32)
    scoring = scores, score_stride, size, passing
    rows = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    key = sorting.ranking_key(scoring, rows)
    ranks = sorting.count_ahead(scoring, key, 0, size, CHUNK)
    inputs = boxes, box_strides, labels, label_stride
    sources = tl.where(passes(key, passing), rows, -1)
    copy_entries(segment, ranks, rows < size, inputs, rows, sources, FLOAT64, LABELLED)


@Kernel
def _merge_into_table(
    words: tl.tensor,
    boxes: tl.tensor,
    labels: tl.tensor,
    keys: tl.tensor,
    order: tl.tensor,
    size: tl.tensor,
    passing: tl.tuple,
    box_strides: tl.tuple,
    label_stride: tl.tensor,
    run: tl.tensor,
    FLOAT64: tl.constexpr,
    LABELLED: tl.constexpr,
    BLOCK: tl.constexpr,
    RUNS: tl.constexpr,
) -> None:
    segment = open_image(words, size, size, FLOAT64, LABELLED)
    slots = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    rows, key = tl.load(order + slots, slots < size, 0), tl.load(keys + slots, slots < size, 0)
    ranks = sorting.merged_places(keys, run.to(tl.int32), 0, size.to(tl.int32), BLOCK, RUNS)
    inputs = boxes, box_strides, labels, label_stride
    sources = tl.where(passes(key, passing), rows, -1)
    copy_entries(segment, ranks, slots < size, inputs, rows, sources, FLOAT64, LABELLED)
