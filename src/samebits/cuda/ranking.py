"""Ranks boxes by score into a table for the NMS engine."""

import torch
import triton
import triton.language as tl

from samebits.cuda.box_table import BoxTable, locate, new_table, open_image, put, write_header
from samebits.cuda.inputs import read_box, read_key, worst_key
from samebits.cuda.launch import Kernel, blocks
from samebits.ops.options import KeyRange

# On an H100, counting ranks 10,615 boxes in 57 µs and 20,000 in 126; sorting takes about 100 for either.
MOST_PAIRS_COUNTED = 16_000**2
COUNTING_BLOCK, COUNTING_CHUNK = 16, 512
COPYING_BLOCK = 256
SPLITTING_BLOCK = 4096
LABEL_BUCKET_BITS = 5


def rank_images(
    boxes: torch.Tensor, scores: torch.Tensor, labels: torch.Tensor | None, wide: bool, passing: KeyRange
) -> BoxTable:
    """A segment for each image, whose sources are rows of that image.

    `boxes` is (N, 4) and the others (N,), or all have a leading dimension of images. N is not 0.
    """
    images, size = (1, *scores.shape)[-2:]
    labelled = labels is not None
    labels = scores if labels is None else labels  # then never read
    table = new_table(images, images * size, size, wide, labelled, boxes)
    layout = size, *passing, *(0, *boxes.stride())[-3:], *(0, *labels.stride())[-2:]
    if images * size * size <= MOST_PAIRS_COUNTED:
        _rank_by_counting.launch(
            (blocks(size, COUNTING_BLOCK), images),
            4,
            (table.words, boxes, labels, scores),
            layout + (0, *scores.stride())[-2:],
            (wide, labelled, COUNTING_BLOCK, COUNTING_CHUNK),
        )
    else:
        tensors = table.words, boxes, labels, *_sort(scores, passing)
        _copy_sorted.launch(
            (blocks(size, COPYING_BLOCK), images), 8, tensors, layout, (wide, labelled, COPYING_BLOCK)
        )
    return table


def rank_labels(
    boxes: torch.Tensor, scores: torch.Tensor, labels: torch.Tensor, wide: bool, passing: KeyRange
) -> tuple[BoxTable, torch.Tensor]:
    """One image's labels hashed into segments. Sources are places in the second result, the rows by rank.

    Labels that share a segment are still told apart, as they are within an image.
    """
    size = len(scores)
    keys, order = _sort(scores, passing)
    table = new_table(1 << LABEL_BUCKET_BITS, size, size, wide, True, boxes)
    _split_sorted.launch(
        (1, table.segments),
        32,
        (table.words, boxes, labels, keys, order),
        (size, *passing, *boxes.stride(), *labels.stride()),
        (wide, LABEL_BUCKET_BITS, SPLITTING_BLOCK),
    )
    return table, order


def _sort(scores: torch.Tensor, passing: KeyRange) -> tuple[torch.Tensor, torch.Tensor]:
    images, size = (1, *scores.shape)[-2:]
    narrow = scores.dtype.is_floating_point and scores.dtype.itemsize <= 4
    keys = scores.new_empty(scores.shape, dtype=torch.int32 if narrow else torch.int64)
    integers = size, *passing, *(0, *scores.stride())[-2:]
    _write_keys.launch((blocks(size, COPYING_BLOCK), images), 4, (keys, scores), integers, (COPYING_BLOCK,))
    return keys.sort(stable=True)


@triton.jit
def _passes(key: tl.tensor, first_key: tl.tensor, last_key: tl.tensor) -> tl.tensor:
    return (key >= first_key) & (key <= last_key)


@triton.jit
def _ranking_key(scoring: tl.tuple, rows: tl.tensor) -> tl.tensor:
    """Scores that do not pass, and rows past the end, get the last key. If that key passes, all do."""
    scores, step, size, first_key, last_key = scoring
    key = read_key(scores, rows, step, rows < size)
    return tl.where((rows < size) & _passes(key, first_key, last_key), key, worst_key(key))


@triton.jit
def _copy_entries(
    segment: tl.tuple,
    ranks: tl.tensor,
    mask: tl.tensor,
    inputs: tl.tuple,
    rows: tl.tensor,
    sources: tl.tensor,
    WIDE: tl.constexpr,
    LABELLED: tl.constexpr,
) -> None:
    boxes, box_step, coordinate_step, labels, label_step = inputs
    box = read_box(boxes, rows, box_step, coordinate_step, mask, "xyxy", WIDE)
    label = read_key(labels, rows, label_step, mask).to(tl.int64) if LABELLED else rows
    put(segment, ranks, mask, (box[0], box[1], box[2], box[3], box[4], label), LABELLED)
    tl.store(segment[0] + ranks, sources, mask)


@Kernel
def _rank_by_counting(
    words: tl.tensor,
    boxes: tl.tensor,
    labels: tl.tensor,
    scores: tl.tensor,
    size: tl.tensor,
    first_key: tl.tensor,
    last_key: tl.tensor,
    box_pitch: tl.tensor,
    box_step: tl.tensor,
    coordinate_step: tl.tensor,
    label_pitch: tl.tensor,
    label_step: tl.tensor,
    score_pitch: tl.tensor,
    score_step: tl.tensor,
    WIDE: tl.constexpr,
    LABELLED: tl.constexpr,
    BLOCK: tl.constexpr,
    CHUNK: tl.constexpr,
) -> None:
    """A box's rank is the number of boxes ahead of it: quadratic work, but one launch with no passes."""
    image = tl.program_id(1)
    segment = open_image(words, size, size, WIDE, LABELLED)
    size = size.to(tl.int32)
    scoring = scores + image * score_pitch, score_step, size, first_key, last_key
    rows = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    key = _ranking_key(scoring, rows)

    # Position breaks ties, but needs comparing only in the chunk that holds this block.
    own_chunk = tl.program_id(0) * BLOCK // CHUNK * CHUNK
    lanes, own = tl.arange(0, CHUNK)[None, :], key[:, None]
    other = _ranking_key(scoring, own_chunk + lanes)
    ahead = ((other < own) | ((other == own) & (own_chunk + lanes < rows[:, None]))).to(tl.int32)
    for start in range(0, own_chunk, CHUNK):
        ahead += (_ranking_key(scoring, lanes + start) <= own).to(tl.int32)
    for start in range(own_chunk + CHUNK, size, CHUNK):
        ahead += (_ranking_key(scoring, lanes + start) < own).to(tl.int32)

    inputs = boxes + image * box_pitch, box_step, coordinate_step, labels + image * label_pitch, label_step
    sources = tl.where(_passes(key, first_key, last_key), rows, -1)
    _copy_entries(segment, tl.sum(ahead, 1), rows < size, inputs, rows, sources, WIDE, LABELLED)


@Kernel
def _write_keys(
    keys: tl.tensor,
    scores: tl.tensor,
    size: tl.tensor,
    first_key: tl.tensor,
    last_key: tl.tensor,
    score_pitch: tl.tensor,
    score_step: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    image = tl.program_id(1)
    rows = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    scoring = scores + image * score_pitch, score_step, size, first_key, last_key
    tl.store(keys + image * size + rows, _ranking_key(scoring, rows), rows < size)


@Kernel
def _copy_sorted(
    words: tl.tensor,
    boxes: tl.tensor,
    labels: tl.tensor,
    keys: tl.tensor,
    order: tl.tensor,
    size: tl.tensor,
    first_key: tl.tensor,
    last_key: tl.tensor,
    box_pitch: tl.tensor,
    box_step: tl.tensor,
    coordinate_step: tl.tensor,
    label_pitch: tl.tensor,
    label_step: tl.tensor,
    WIDE: tl.constexpr,
    LABELLED: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    image = tl.program_id(1)
    ranks = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    rows = tl.load(order + image * size + ranks, ranks < size, 0)
    key = tl.load(keys + image * size + ranks, ranks < size, 0)
    inputs = boxes + image * box_pitch, box_step, coordinate_step, labels + image * label_pitch, label_step
    sources = tl.where(_passes(key, first_key, last_key), rows, -1)
    _copy_entries(
        open_image(words, size, size, WIDE, LABELLED),
        ranks,
        ranks < size,
        inputs,
        rows,
        sources,
        WIDE,
        LABELLED,
    )


@triton.jit
def _bucket(
    labels: tl.tensor, rows: tl.tensor, step: tl.tensor, mask: tl.tensor, BITS: tl.constexpr
) -> tl.tensor:
    """Fibonacci hashing, which spreads consecutive labels evenly. Masked rows are in no bucket."""
    product = read_key(labels, rows, step, mask).to(tl.int64) * 0x61C8_8646_80B5_83EB
    return tl.where(mask, (product >> (64 - BITS)).to(tl.int32) & ((1 << BITS) - 1), 1 << BITS)


@Kernel
def _split_sorted(
    words: tl.tensor,
    boxes: tl.tensor,
    labels: tl.tensor,
    keys: tl.tensor,
    order: tl.tensor,
    size: tl.tensor,
    first_key: tl.tensor,
    last_key: tl.tensor,
    box_step: tl.tensor,
    coordinate_step: tl.tensor,
    label_step: tl.tensor,
    WIDE: tl.constexpr,
    BITS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Each program reads all labels twice: to find where its segment starts, and to fill it in rank order."""
    bucket = tl.program_id(1)
    lanes = tl.arange(0, BLOCK)
    earlier = tl.zeros_like(lanes)
    for start in range(0, size, BLOCK):
        earlier += (_bucket(labels, lanes + start, label_step, lanes + start < size, BITS) < bucket).to(
            tl.int32
        )
    offset = tl.sum(earlier)

    segment = locate(words, size, offset, size, WIDE, True)
    inputs = boxes, box_step, coordinate_step, labels, label_step
    count = tl.zeros_like(offset)
    for start in range(0, size, BLOCK):
        ranks = lanes + start
        rows = tl.load(order + ranks, ranks < size, 0)
        key = tl.load(keys + ranks, ranks < size, 0)
        member = _bucket(labels, rows, label_step, ranks < size, BITS) == bucket
        places = count + tl.cumsum(member.to(tl.int32), 0) - 1
        sources = tl.where(_passes(key, first_key, last_key), ranks, -1)
        _copy_entries(segment, places, member, inputs, rows, sources, WIDE, True)
        count += tl.sum(member.to(tl.int32))
    write_header(words, offset, count)
