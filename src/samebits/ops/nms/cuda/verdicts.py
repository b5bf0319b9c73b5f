"""What the programs of the NMS engine tell each other, in a table's row of verdicts, which starts as zeros.

A tile's first word has the set of its boxes that are decided, above the set kept. The odd words list the kept
ranks in order, each plus 1, two to a word. The *frontier*, in the header, is a rank before which all is
decided, above the number kept there. No word stands for other data, so none needs a fence.
"""

import triton
import triton.language as tl

from samebits.ops.nms.cuda.box_table import FRONTIER, TILE, verdicts_of
from samebits.runtime.cuda.bit_sets import size_of

_TILE = tl.constexpr(TILE)
_UNDECIDED = tl.constexpr(1 << 20)  # more than the tiles of one step can keep


@triton.jit
def was_kept(segment: tl.tuple, ranks: tl.tensor, mask: tl.tensor) -> tl.tensor:
    """For later kernels, and for ranks that the limit did not cut off."""
    return (tl.load(verdicts_of(segment, ranks), mask, 0) >> (ranks % _TILE) & 1) != 0


@triton.jit
def between(start: tl.tensor, stop: tl.tensor, tile: tl.tensor) -> tl.tensor:
    """The set of those ranks in the tile that begins at `tile`."""
    low = tl.minimum(tl.maximum(start - tile, 0), _TILE).to(tl.int64)
    high = tl.minimum(tl.maximum(stop - tile, 0), _TILE).to(tl.int64)
    return ((-1 << low) & ~(-1 << high)).to(tl.int32)


@triton.jit
def publish(segment: tl.tuple, rank: tl.tensor, decided: tl.tensor, kept: tl.tensor) -> None:
    word = decided.to(tl.int64) << 32 | kept.to(tl.uint32).to(tl.int64)
    tl.atomic_or(verdicts_of(segment, rank), word, sem="relaxed")


@triton.jit
def await_count(segment: tl.tuple, start: tl.tensor, stop: tl.tensor, THREADS: tl.constexpr) -> tl.tensor:
    """How many of those ranks are kept."""
    count = tl.zeros_like(start)
    for first in range(start & -_TILE, stop, THREADS * _TILE):
        tiles = first + tl.arange(0, THREADS) * _TILE
        wanted = between(start, stop, tiles)
        sizes, total = tl.where(wanted != 0, _UNDECIDED, 0), tl.zeros_like(start) + _UNDECIDED
        while total >= _UNDECIDED:
            words = tl.load(verdicts_of(segment, tiles), sizes == _UNDECIDED, 0, volatile=True)
            is_new = (sizes == _UNDECIDED) & ((wanted & ~(words >> 32).to(tl.int32)) == 0)
            sizes = tl.where(is_new, size_of(words.to(tl.int32) & wanted), sizes)
            total = tl.sum(sizes)
        count += total
    return count


@triton.jit
def read_frontier(header: tl.tensor) -> tl.tuple:
    """An atomic step gives all threads the same answer."""
    word = tl.atomic_or(header + FRONTIER, 0, sem="relaxed")
    return (word >> 32).to(tl.int32), word.to(tl.int32)


@triton.jit
def _listed_at(segment: tl.tuple, places: tl.tensor) -> tl.tensor:
    return (segment[0] + segment[4]).to(tl.pointer_type(tl.int32)) + (2 * (places | 1) + (places & 1))


@triton.jit
def advance(
    header: tl.tensor,
    segment: tl.tuple,
    ranks: tl.tensor,
    places: tl.tensor,
    is_kept: tl.tensor,
    stop: tl.tensor,
    count: tl.tensor,
) -> None:
    """The last rank suppresses nothing, and the row may have no room for it."""
    tl.store(_listed_at(segment, places), ranks + 1, is_kept & (ranks + 1 < segment[3]))
    tl.atomic_max(header + FRONTIER, stop.to(tl.int64) << 32 | count, sem="relaxed")


@triton.jit
def with_listed(
    segment: tl.tuple, ranks: tl.tuple, first: tl.tensor, stop: tl.tensor, room: tl.tensor
) -> tl.tuple:
    """The first `room` of `ranks` become the listed ones from `first` to `stop`, and then ranks of no box.

    A program that keeps a box before the frontier is about to list it, if it has not yet.
    """
    found, least = ranks, tl.zeros_like(first) - 1
    while least < 0:
        read: tl.tuple = ()
        lowest = tl.zeros_like(ranks[0])
        for number in tl.static_range(len(ranks)):
            slots = number * ranks[0].shape[0] + tl.arange(0, ranks[0].shape[0])
            exists = first + slots < stop
            listed = tl.load(_listed_at(segment, first + slots), exists, 0, volatile=True) - 1
            read += (tl.where(exists, listed, tl.where(slots < room, segment[3], ranks[number])),)
            lowest = tl.minimum(lowest, read[number])
        found, least = read, tl.min(lowest)
    return found
