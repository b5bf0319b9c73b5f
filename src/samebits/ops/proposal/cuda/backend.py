"""`proposal` on a GPU."""

import torch
import triton.language as tl

from samebits.ops.heads.cuda.box_loading import box_source
from samebits.ops.heads.cuda.candidates import append, new_candidates
from samebits.ops.heads.cuda.selection import open_selected, select
from samebits.ops.nms.cuda import box_table
from samebits.ops.proposal import formulas
from samebits.ops.proposal.params import ProposalParams
from samebits.runtime.cuda.formulas import compiled
from samebits.runtime.cuda.inputs import key_of, read_coordinates, read_number
from samebits.runtime.cuda.launch import Kernel, blocks
from samebits.runtime.cuda.outputs import write_number
from samebits.runtime.cuda.results import allocator
from samebits.runtime.cuda.scalars import from_bits, look_up, pack_pairs, to_bits

DECODING_BLOCK = 256
WRITING_BLOCK = 128

_decode_proposal, _screen_proposal = map(compiled, (formulas.decode_proposal, formulas.screen_proposal))


def proposal(
    scores: torch.Tensor,
    deltas: torch.Tensor,
    infos: torch.Tensor,
    reaches: tuple[tuple[float, float], ...],
    params: ProposalParams,
) -> tuple[torch.Tensor, torch.Tensor]:
    number, (images, _, height, width) = torch.float64 if params.float64 else torch.float32, scores.shape
    count, rows, table = height * width * len(reaches), images * params.slots, pack_pairs(reaches)
    if not rows:
        return scores.new_empty((0, 5), dtype=number), scores.new_empty((0, 1), dtype=number)

    candidates = new_candidates(images, count, params.float64, scores)
    decoded = allocator((images, count, 5), number)(scores)
    _decode_anchors.launch(
        (blocks(count, DECODING_BLOCK), images),
        8,
        (candidates.lists, decoded, scores, deltas, infos),
        (
            *((len(reaches), height, width), scores.stride(), deltas.stride(), infos.stride(), table),
            *(*to_bits(params.stride, params.min_size), int(params.by_corner)),
        ),
        (params.float64, len(table), DECODING_BLOCK),
    )
    selected = select(candidates, box_source(decoded), 1, params.selection, params.float64)
    regions, best = allocator((rows, 5), number)(scores), allocator((rows, 1), number)(scores)
    _write_regions.launch(
        (blocks(params.slots, WRITING_BLOCK), images),
        4,
        (regions, best, *selected, decoded),
        (params.slots, params.selection.top_k, count),
        (params.float64, WRITING_BLOCK),
    )
    return regions, best


@Kernel
def _decode_anchors(
    lists: tl.tensor,
    decoded: tl.tensor,
    scores: tl.tensor,
    deltas: tl.tensor,
    infos: tl.tensor,
    shape: tl.tuple,
    score_strides: tl.tuple,
    delta_strides: tl.tuple,
    info_strides: tl.tuple,
    reaches: tl.tuple,
    stride_bits: tl.tensor,
    min_size_bits: tl.tensor,
    by_corner: tl.tensor,
    FLOAT64: tl.constexpr,
    LENGTH: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Threads follow the maps' order, anchor first. `decoded` gets corners and score by cell, then anchor."""
    per_cell, width = shape[0].to(tl.int32), shape[2].to(tl.int32)
    image, cells = tl.program_id(1).to(tl.int64), shape[1].to(tl.int32) * width
    lanes = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    anchors, rows, columns = lanes // cells, lanes % cells // width, lanes % width
    mask, indices = anchors < per_cell, lanes % cells * per_cell + anchors

    place = (
        image * delta_strides[0]
        + rows.to(tl.int64) * delta_strides[2]
        + columns.to(tl.int64) * delta_strides[3]
    )
    moves = read_coordinates(
        deltas + place, anchors.to(tl.int64), 4 * delta_strides[1], delta_strides[1], mask, FLOAT64
    )
    number: tl.constexpr = moves[0].dtype
    place = (
        image * score_strides[0]
        + rows.to(tl.int64) * score_strides[2]
        + columns.to(tl.int64) * score_strides[3]
    )
    score = read_number(scores + place + (per_cell + anchors).to(tl.int64) * score_strides[1], mask).to(
        number
    )
    info = infos + image * info_strides[0]
    size = (
        read_number(info + info_strides[1], image >= 0).to(number),
        read_number(info, image >= 0).to(number),
    )
    min_side = from_bits(min_size_bits, FLOAT64) * read_number(info + 2 * info_strides[1], image >= 0).to(
        number
    )

    stride, cell = from_bits(stride_bits, FLOAT64), (columns.to(number), rows.to(number))
    reach = look_up(reaches, anchors, 0, LENGTH).to(number), look_up(reaches, anchors, 1, LENGTH).to(number)
    x = _decode_proposal(cell[0], stride, reach[0], (moves[0], moves[2]), by_corner != 0, size[0])
    y = _decode_proposal(cell[1], stride, reach[1], (moves[1], moves[3]), by_corner != 0, size[1])
    found = _screen_proposal(x, y, score, cell, stride, size, min_side)
    for column in tl.static_range(5):
        tl.store(decoded + 5 * (image * cells * per_cell + indices) + column, found[column], mask)
    append(lists, cells * per_cell, key_of(found[4]), indices, mask)


@Kernel
def _write_regions(
    regions: tl.tensor,
    best: tl.tensor,
    words: tl.tensor,
    kept: tl.tensor,
    decoded: tl.tensor,
    slot_count: tl.tensor,
    top_k: tl.tensor,
    anchor_count: tl.tensor,
    FLOAT64: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """An image always keeps its first box, so there is one to repeat."""
    segment, sources, count = open_selected(words, kept, top_k, FLOAT64, False)
    image, slots = tl.program_id(1).to(tl.int64), tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    rows, exists = image * slot_count + slots, slots < slot_count
    source = tl.load(sources + slots % count)
    box, indices = box_table.get(segment, source >> 32, top_k, False), source.to(tl.int32)
    write_number(best + rows, tl.load(decoded + 5 * (image * anchor_count + indices) + 4), exists)
    tl.store(regions + 5 * rows, image.to(box[0].dtype), exists)
    for corner in tl.static_range(4):
        write_number(regions + 5 * rows + 1 + corner, box[corner], exists)
