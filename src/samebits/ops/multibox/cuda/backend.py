"""`multibox_prior` and `multibox_detection` on a GPU."""

import torch
import triton.language as tl

from samebits.ops.heads.cuda import classes
from samebits.ops.heads.cuda.box_loading import box_source
from samebits.ops.heads.cuda.candidates import append, new_candidates
from samebits.ops.heads.cuda.selection import open_selected, select
from samebits.ops.multibox import formulas
from samebits.ops.multibox.params import MultiboxParams, PriorParams
from samebits.ops.nms.cuda.verdicts import was_kept
from samebits.runtime.cuda.formulas import compiled
from samebits.runtime.cuda.inputs import read_coordinates
from samebits.runtime.cuda.launch import Kernel, blocks
from samebits.runtime.cuda.outputs import write_number
from samebits.runtime.cuda.results import allocator
from samebits.runtime.cuda.scalars import from_bits, look_up, pack_pairs, to_bits

WRITING_BLOCK = 256

_prior, _decode_multibox = map(compiled, (formulas.prior, formulas.decode_multibox))


def multibox_prior(data: torch.Tensor, priors: PriorParams) -> torch.Tensor:
    per_cell, reaches = len(priors.reaches), pack_pairs(priors.reaches)
    count, spacing = priors.height * priors.width * per_cell, to_bits(*priors.offsets, *priors.steps)
    result = data.new_empty((1, count, 4), dtype=torch.float32)
    if count:
        _fill_priors.launch(
            (blocks(2 * count, WRITING_BLOCK), 1),
            4,
            (result,),
            (count, priors.width, per_cell, int(priors.clip), spacing, reaches),
            (len(reaches), WRITING_BLOCK),
        )
    return result


def multibox_detection(
    scores: torch.Tensor,
    deltas: torch.Tensor,
    anchors: torch.Tensor,
    variances: tuple[float, ...],
    params: MultiboxParams,
) -> torch.Tensor:
    (images, class_count, size), selection = scores.shape, params.selection
    number = torch.float64 if params.float64 else torch.float32
    if not images or not size or class_count < 2:
        return scores.new_full((images, size, 6), -1, dtype=number)

    candidates = new_candidates(images, size, params.scoring.float64, scores)
    corners = allocator((images, size, 4), number)(scores)
    strides = *deltas.stride(), *anchors.stride()[1:]
    image_stride, class_stride, anchor_stride = scores.stride()
    layout, dense = classes.describe(  # without the background
        size, class_count - 1, (image_stride, anchor_stride, class_stride), params.scoring, class_stride
    )
    _collect_anchors.launch(
        (blocks(size, classes.ANCHOR_BLOCK), images),
        4,
        (candidates.lists, corners, scores, deltas, anchors),
        (layout, strides, to_bits(*variances), int(params.clip), int(params.runs_nms)),
        (params.float64, dense, classes.ANCHOR_BLOCK, classes.CLASS_BLOCK),
    )
    if not params.runs_nms:  # the ranking is still wanted, and the engine stops at its first box
        selection = selection._replace(limit=1)
    selected = select(candidates, box_source(corners), class_count - 1, selection, params.float64)
    result = allocator((images, size, 6), number)(scores)
    _write_rows.launch(
        (blocks(size, WRITING_BLOCK), images),
        8,
        (result, *selected, corners, scores),
        (selection.top_k, layout, int(params.runs_nms)),
        (params.float64, selection.labelled, WRITING_BLOCK),
    )
    return result


@Kernel
def _fill_priors(
    result: tl.tensor,
    count: tl.tensor,
    width: tl.tensor,
    per_cell: tl.tensor,
    clips: tl.tensor,
    spacing: tl.tuple,
    reaches: tl.tuple,
    LENGTH: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """A thread takes one axis of one anchor."""
    lanes = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    rows, axis, width, per_cell = lanes >> 1, lanes & 1, width.to(tl.int32), per_cell.to(tl.int32)
    cell = tl.where(axis == 0, rows // per_cell % width, rows // per_cell // width).to(tl.float32)
    offset = from_bits(tl.where(axis == 0, spacing[0], spacing[1]), False)
    step = from_bits(tl.where(axis == 0, spacing[2], spacing[3]), False)
    ends = _prior(cell, offset, step, look_up(reaches, rows % per_cell, axis, LENGTH), clips != 0)
    for end in tl.static_range(2):
        write_number(result + 4 * rows.to(tl.int64) + 2 * end + axis, ends[end], rows < count)


@Kernel
def _collect_anchors(
    lists: tl.tensor,
    corners: tl.tensor,
    scores: tl.tensor,
    deltas: tl.tensor,
    anchors: tl.tensor,
    layout: tl.tuple,
    strides: tl.tuple,
    variances: tl.tuple,
    clips: tl.tensor,
    ranks: tl.tensor,
    FLOAT64: tl.constexpr,
    DENSE: tl.constexpr,
    ANCHORS: tl.constexpr,
    CLASSES: tl.constexpr,
) -> None:
    """Decodes the anchors that pass into `corners`. Unless it `ranks` them, they all get one key."""
    image_stride, delta_stride, anchor_stride, coordinate_stride = strides
    image, rows = tl.program_id(1).to(tl.int64), tl.program_id(0) * ANCHORS + tl.arange(0, ANCHORS)
    keys, labels, mask = classes.best_class((scores, layout), rows, False, False, DENSE, CLASSES)
    moves = read_coordinates(
        deltas + image * image_stride, rows.to(tl.int64), 4 * delta_stride, delta_stride, mask, FLOAT64
    )
    anchor = read_coordinates(anchors, rows.to(tl.int64), anchor_stride, coordinate_stride, mask, FLOAT64)
    for axis in tl.static_range(2):
        factors = from_bits(variances[axis], FLOAT64), from_bits(variances[axis + 2], FLOAT64)
        ends = _decode_multibox(
            (anchor[axis], anchor[axis + 2]), (moves[axis], moves[axis + 2]), factors, clips != 0
        )
        for end in tl.static_range(2):
            tl.store(corners + 4 * (image * layout.anchors + rows) + 2 * end + axis, ends[end], mask)
    indices = rows * layout.classes.to(tl.int32) + labels
    append(lists, layout.anchors, tl.where(ranks != 0, keys, 0), indices, mask)


@Kernel
def _write_rows(
    result: tl.tensor,
    words: tl.tensor,
    kept: tl.tensor,
    corners: tl.tensor,
    scores: tl.tensor,
    top_k: tl.tensor,
    layout: tl.tuple,
    runs_nms: tl.tensor,
    FLOAT64: tl.constexpr,
    LABELLED: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    segment = open_selected(words, kept, top_k, FLOAT64, LABELLED)[0]
    ranks = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    first = tl.program_id(1).to(tl.int64) * layout.anchors
    filled, exists, class_count = ranks < segment[3], ranks < layout.anchors, layout.classes.to(tl.int32)
    sources = tl.load(segment[0] + ranks, filled, 0)
    anchors, labels = sources.to(tl.int32) // class_count, sources.to(tl.int32) % class_count
    box = read_coordinates(corners, first + anchors, 4, 1, filled, FLOAT64)
    score = classes.read_scores((scores, layout), anchors, labels, filled, 0).to(box[0].dtype)
    survives = filled & ((runs_nms == 0) | was_kept(segment, ranks, filled))
    rows = result + 6 * (first + ranks)
    tl.store(rows, tl.where(survives, labels, -1).to(score.dtype), exists)
    tl.store(rows + 1, tl.where(filled, score, -1.0), exists)
    for corner in tl.static_range(4):
        write_number(rows + 2 + corner, tl.where(filled, box[corner], -1.0), exists)
