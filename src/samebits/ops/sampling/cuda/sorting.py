"""Sorts a grid's samples by cell, and each cell's by number, once they have been counted.

Counting gave each sample a ticket: a place in its cell, but in no fixed order. Most cells hold a handful, so
three short launches beat a radix sort:

1. `reserve_lists`: room for each cell's samples.
2. `fill_lists`: each sample takes the place on its ticket.
3. `order_lists`: each counts the lesser numbers in its cell, and that is its true place.

The last grows with the square of a cell's count. But few cells can be *crowded*, so those also count their
samples by *chunk* of the grid, and a sample need search only its own chunk. With S samples in an image, none
then takes more than about the root of S steps.
"""

import math
from typing import NamedTuple

import triton
import triton.language as tl

from samebits.ops.sampling import params
from samebits.runtime.cuda.indices import narrow, offset, quotient, reciprocal
from samebits.runtime.cuda.launch import Kernel, Launch, blocks

MAX_CROWD = 2**15 - 1  # a ticket and a count share a word
BLOCK, CELL_BLOCK, WARPS, AHEAD = 256, 1024, 4, 4

PIECE = tl.constexpr(params.PIECE)
_RESERVED, _IS_ANY_CROWDED = tl.constexpr(0), tl.constexpr(1)  # the first words


class Sections(NamedTuple):
    """Of the int32 scratch memory. Those before `starts` are cleared."""

    counts: int  # for each cell
    chunk_counts: int  # for each chunk of an image, and each crowded cell
    pieces: int  # see `piece_at`
    starts: int  # for each cell
    cells: int  # for each sample, or -1
    order: int  # first each sample's ticket, and in the end the sorted samples
    entries: int  # two words for each sample in a list: its number, then its ticket and its cell's count
    size: int


class Sizes(NamedTuple):
    """Samples and cells are numbered through the batch."""

    samples: int
    cells: int
    per_image: int  # divides by the samples of one
    in_image: int
    crowd: int  # a cell with more is crowded
    per_crowd: int
    crowded: int  # how many can be
    chunk: int
    per_chunk: int
    pieces: int  # in each half of their section


def layout(images: int, in_image: int, cells: int) -> tuple[Sections, Sizes]:
    samples, cells, root = images * in_image, images * cells, max(2 * math.isqrt(in_image), params.PIECE)
    crowd, chunk = min(root, MAX_CROWD), BLOCK * blocks(root, BLOCK)
    crowded, pieces = samples // crowd + 1, blocks(samples, params.PIECE)
    starts = [32]
    for length in cells, (in_image // chunk + 2) * crowded, 2 * pieces, cells, samples, samples, 2 * samples:
        starts.append(starts[-1] + 32 * blocks(length, 32))
    crowds = crowd, reciprocal(crowd), crowded, chunk, reciprocal(chunk)
    return Sections(*starts), Sizes(samples, cells, reciprocal(in_image), in_image, *crowds, pieces)


def clearing(sections: Sections) -> Launch:
    return Launch(_clear_counts, (blocks(sections.starts, CELL_BLOCK), 1), WARPS, (sections,), (CELL_BLOCK,))


def sorting(sections: Sections, sizes: Sizes) -> list[Launch]:
    """Each takes the scratch memory."""
    integers, over_samples = (sections, sizes), (blocks(sizes.samples, BLOCK), 1)
    return [
        Launch(_reserve_lists, (blocks(sizes.cells, CELL_BLOCK), 1), WARPS, integers, (CELL_BLOCK,)),
        Launch(_fill_lists, over_samples, WARPS, integers, (BLOCK,)),
        Launch(_order_lists, over_samples, WARPS, integers, (BLOCK, AHEAD)),
    ]


@triton.jit
def count_samples(
    words: tl.tensor, sections: tl.tuple, sample: tl.tensor, cell: tl.tensor, exists: tl.tensor
) -> None:
    is_listed = exists & (cell >= 0)
    ticket = tl.atomic_add(words + sections.counts + cell, 1, is_listed, sem="relaxed")
    tl.store(words + sections.cells + sample, cell, exists)
    tl.store(words + sections.order + sample, ticket, is_listed)


@triton.jit
def list_of(words: tl.tensor, sections: tl.tuple, cell: tl.tensor, exists: tl.tensor) -> tl.tuple:
    """Where it starts in `order`, and its length."""
    return tl.load(words + sections.starts + cell, exists, 0), tl.load(
        words + sections.counts + cell, exists, 0
    )


@triton.jit
def piece_at(start: tl.tensor, rank: tl.tensor, sizes: tl.tuple) -> tl.tensor:
    """The number of a piece of a list that has several.

    Such lists' first pieces lie at least a piece's length apart, and so do all their others.
    """
    return (start + rank) // PIECE + tl.where(rank == 0, narrow(sizes.pieces), 0)


@triton.jit
def piece_of(words: tl.tensor, sections: tl.tuple, sizes: tl.tuple, piece: tl.tensor) -> tl.tuple:
    """Where it starts in `order`, and its length. That is 0 for a number which no piece has."""
    word, half = tl.load(words + sections.pieces + piece, piece < 2 * sizes.pieces, 0), narrow(sizes.pieces)
    return tl.where(piece < half, piece, piece - half) * PIECE + word % PIECE, word // PIECE


@Kernel
def _clear_counts(words: tl.tensor, sections: tl.tuple, BLOCK: tl.constexpr) -> None:
    word = offset(tl.program_id(0), BLOCK) + tl.arange(0, BLOCK)
    tl.store(words + word, 0, word < sections.starts)


@Kernel
def _reserve_lists(words: tl.tensor, sections: tl.tuple, sizes: tl.tuple, BLOCK: tl.constexpr) -> None:
    cell = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    count = tl.load(words + sections.counts + cell, cell < sizes.cells, 0)
    first = tl.atomic_add(words + _RESERVED, tl.sum(count), sem="relaxed")
    tl.store(words + sections.starts + cell, first + tl.cumsum(count, 0) - count, cell < sizes.cells)


@triton.jit
def _own_list(words: tl.tensor, sections: tl.tuple, sizes: tl.tuple, sample: tl.tensor) -> tl.tuple:
    cell = tl.load(words + sections.cells + sample, sample < sizes.samples, -1)
    start, count = list_of(words, sections, cell, cell >= 0)
    return cell, start, count


@triton.jit
def _chunk_counts(
    words: tl.tensor, sections: tl.tuple, sizes: tl.tuple, sample: tl.tensor, start: tl.tensor
) -> tl.tuple:
    """A crowded cell's first, and the sample's chunk among those of its image."""
    first = quotient(quotient(sample, sizes.per_image) * narrow(sizes.in_image), sizes.per_chunk)
    counts = words + sections.chunk_counts + quotient(start, sizes.per_crowd)
    return counts, quotient(sample, sizes.per_chunk) - first


@Kernel
def _fill_lists(words: tl.tensor, sections: tl.tuple, sizes: tl.tuple, BLOCK: tl.constexpr) -> None:
    sample = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    ticket = tl.load(words + sections.order + sample, sample < sizes.samples, 0)
    _, start, count = _own_list(words, sections, sizes, sample)
    is_crowded = count > sizes.crowd
    entry = tl.where(is_crowded, 0, ticket << 16 | count).to(tl.int64) << 32 | sample
    tl.store(_entries(words, sections) + start + ticket, entry, count > 0)

    counts, chunk = _chunk_counts(words, sections, sizes, sample, start)
    tl.atomic_add(counts + offset(chunk, sizes.crowded), 1, is_crowded, sem="relaxed")
    tl.store(words + _IS_ANY_CROWDED + 0 * sample, 1, is_crowded & (ticket == 0))
    place = tl.minimum(count - ticket, PIECE) * PIECE + (start + ticket) % PIECE
    piece = piece_at(start, ticket, sizes)
    tl.store(words + sections.pieces + piece, place, (count > PIECE) & (ticket % PIECE == 0))


@triton.jit
def _entries(words: tl.tensor, sections: tl.tuple) -> tl.tensor:
    return (words + sections.entries).to(tl.pointer_type(tl.int64))


@Kernel
def _order_lists(
    words: tl.tensor, sections: tl.tuple, sizes: tl.tuple, BLOCK: tl.constexpr, AHEAD: tl.constexpr
) -> None:
    own, is_any_crowded = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK), tl.load(words + _IS_ANY_CROWDED)
    entry = tl.load(_entries(words, sections) + own, own < sizes.samples, 0)
    entry = tl.where(own < tl.load(words + _RESERVED), entry, 0)
    sample, count = entry.to(tl.int32), (entry >> 32).to(tl.int32) & 0xFFFF
    place = own - (entry >> 48).to(tl.int32)
    others = words + sections.entries + offset(place, 2)
    for done in range(0, tl.max(count), AHEAD):
        for i in tl.static_range(AHEAD):
            place += (tl.load(others + 2 * i, done + i < count, sample) < sample).to(tl.int32)
        others += 2 * AHEAD
    tl.store(words + sections.order + place, sample, count > 0)
    if is_any_crowded:
        _order_crowds(words, sections, sizes, own)


@triton.jit
def _order_crowds(words: tl.tensor, sections: tl.tuple, sizes: tl.tuple, sample: tl.tensor) -> None:
    cell, place, count = _own_list(words, sections, sizes, sample)
    is_crowded = count > sizes.crowd
    stop = tl.max(tl.where(is_crowded, sample, -1))
    if stop >= 0:
        counts, chunk = _chunk_counts(words, sections, sizes, sample, place)
        for done in range(0, tl.max(chunk), 8):
            for i in tl.static_range(8):
                place += tl.load(counts + offset(done + i, sizes.crowded), is_crowded & (done + i < chunk), 0)
        # The program's samples are all in one chunk. Reading past `stop` stays within the scratch memory.
        for done in range(quotient(stop, sizes.per_chunk) * narrow(sizes.chunk), stop, 16):
            cells = words + sections.cells + done
            for i in tl.static_range(16):
                place += ((tl.load(cells + i) == cell) & (done + i < sample)).to(tl.int32)
        tl.store(words + sections.order + place, sample, is_crowded)
