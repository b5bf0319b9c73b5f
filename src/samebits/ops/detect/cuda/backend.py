"""`detect` on a GPU."""

import math

import torch
import triton
import triton.language as tl

from samebits.formulas import exp
from samebits.ops.detect.params import DetectParams
from samebits.ops.heads.cuda import classes
from samebits.ops.heads.cuda.box_loading import box_source, read_corners
from samebits.ops.heads.cuda.candidates import append, new_candidates
from samebits.ops.heads.cuda.selection import open_selected, select
from samebits.ops.heads.params import ImageSizes
from samebits.ops.nms.cuda import box_table
from samebits.runtime.cuda.formulas import compiled
from samebits.runtime.cuda.inputs import key_of, passes
from samebits.runtime.cuda.launch import Kernel, blocks
from samebits.runtime.cuda.outputs import write_number
from samebits.runtime.cuda.scalars import from_bits_like, to_bits

WRITING_BLOCK = 128

_sigmoid = compiled(exp.sigmoid)


def detect(
    boxes: torch.Tensor, scores: torch.Tensor, sizes: ImageSizes, params: DetectParams
) -> tuple[torch.Tensor, ...]:
    (images, anchors, class_count), scoring, selection = scores.shape, params.scoring, params.selection
    if not images or not selection.limit:
        result = _new_result(boxes, scores, params.slots)
        return tuple(array.fill_(padding) for array, padding in zip(result, (0, 0, -1, -1, 0), strict=True))

    capacity = anchors * class_count if scoring.every_class else anchors
    candidates = new_candidates(images, capacity, scoring.float64, scores)
    loader, (layout, dense) = (
        box_source(boxes, params.fmt, sizes),
        classes.describe(anchors, class_count, scores.stride(), scoring),
    )
    tile = classes.ANCHOR_BLOCK, classes.CLASS_BLOCK
    _collect.launch(
        (blocks(anchors, tile[0]) * (blocks(class_count, tile[1]) if scoring.every_class else 1), images),
        4,
        (candidates.lists, scores, boxes, loader.sizes),
        (capacity, layout, loader.layout, loader.clipping, *to_bits(params.min_size)),
        (scoring.every_class, scoring.sigmoid, not math.isnan(params.min_size), params.float64, dense, *tile),
    )
    selected = select(candidates, loader, class_count, selection, params.float64)
    result = _new_result(boxes, scores, params.slots)  # only now, while the device is busy
    _write_detections.launch(
        (blocks(params.slots, WRITING_BLOCK), images),
        4,
        (*result, *selected, scores),
        (params.slots, selection.top_k, layout),
        (scoring.sigmoid, params.float64, selection.labelled, WRITING_BLOCK),
    )
    return result


def _new_result(boxes: torch.Tensor, scores: torch.Tensor, slots: int) -> tuple[torch.Tensor, ...]:
    shape, box_type = (scores.shape[0], slots), boxes.dtype if boxes.is_floating_point() else torch.float64
    labels = scores.new_empty(*shape, dtype=torch.int64)
    corners = boxes.new_empty(*shape, 4, dtype=box_type)
    return corners, scores.new_empty(*shape), labels, torch.empty_like(labels), labels.new_empty(shape[0])


@triton.jit
def _append_large_enough(
    lists: tl.tensor,
    capacity: tl.tensor,
    found: tl.tuple,
    class_count: tl.tensor,
    loader: tl.tuple,
    min_size: tl.tensor,
    SIZED: tl.constexpr,
    FLOAT64: tl.constexpr,
) -> None:
    keys, anchors, labels, mask = found
    if SIZED:
        x, y = read_corners(loader, anchors, labels, mask, FLOAT64)
        least = from_bits_like(min_size, x[0])
        mask &= (x[1] - x[0] >= least) & (y[1] - y[0] >= least)
    append(lists, capacity, keys, anchors * class_count + labels, mask)


@Kernel
def _collect(
    lists: tl.tensor,
    scores: tl.tensor,
    boxes: tl.tensor,
    sizes: tl.tensor,
    capacity: tl.tensor,
    layout: tl.tuple,
    box_layout: tl.tuple,
    clipping: tl.tuple,
    min_size: tl.tensor,
    EVERY_CLASS: tl.constexpr,
    SIGMOID: tl.constexpr,
    SIZED: tl.constexpr,
    FLOAT64: tl.constexpr,
    DENSE: tl.constexpr,
    ANCHORS: tl.constexpr,
    CLASSES: tl.constexpr,
) -> None:
    loader = boxes, sizes, box_layout, clipping
    source, class_count = (scores, layout), layout.classes.to(tl.int32)
    if EVERY_CLASS:
        across = tl.cdiv(class_count, CLASSES)
        anchors = tl.program_id(0) // across * ANCHORS + tl.arange(0, ANCHORS)[:, None]
        labels = tl.program_id(0) % across * CLASSES + tl.arange(0, CLASSES)[None, :]
        mask = (anchors < layout.anchors.to(tl.int32)) & (labels < class_count)
        values = classes.read_scores(source, anchors, labels, mask, DENSE)
        mask &= classes.may_pass(values, layout)
        if tl.max(tl.max(mask.to(tl.int32), 1), 0) != 0:
            keys = key_of(_sigmoid(values) if SIGMOID else values)
            found = keys, anchors, labels, mask & passes(keys, layout)
            _append_large_enough(lists, capacity, found, class_count, loader, min_size, SIZED, FLOAT64)
    else:
        anchors = tl.program_id(0) * ANCHORS + tl.arange(0, ANCHORS)
        keys, labels, mask = classes.best_class(source, anchors, SIGMOID, True, DENSE, CLASSES)
        _append_large_enough(
            lists, capacity, (keys, anchors, labels, mask), class_count, loader, min_size, SIZED, FLOAT64
        )


@Kernel
def _write_detections(
    all_boxes: tl.tensor,
    all_scores: tl.tensor,
    all_labels: tl.tensor,
    all_anchors: tl.tensor,
    counts: tl.tensor,
    words: tl.tensor,
    kept: tl.tensor,
    scores: tl.tensor,
    slot_count: tl.tensor,
    top_k: tl.tensor,
    layout: tl.tuple,
    SIGMOID: tl.constexpr,
    FLOAT64: tl.constexpr,
    LABELLED: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    segment, sources, count = open_selected(words, kept, top_k, FLOAT64, LABELLED)
    slots = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    filled, exists = slots < count, slots < slot_count
    rows = tl.program_id(1).to(tl.int64) * slot_count + slots
    source, class_count = tl.load(sources + slots, filled, 0), layout.classes.to(tl.int32)
    anchors, labels = source.to(tl.int32) // class_count, source.to(tl.int32) % class_count
    box = box_table.get(segment, tl.where(filled, source >> 32, top_k), top_k, False)
    score = classes.read_scores((scores, layout), anchors, labels, filled, 0)
    for corner in tl.static_range(4):
        write_number(all_boxes + 4 * rows + corner, box[corner], exists)
    write_number(all_scores + rows, tl.where(filled, _sigmoid(score), 0.0) if SIGMOID else score, exists)
    tl.store(all_labels + rows, tl.where(filled, labels, -1), exists)
    tl.store(all_anchors + rows, tl.where(filled, anchors, -1), exists)
    if tl.program_id(0) == 0:
        tl.store(counts + tl.program_id(1), count)
