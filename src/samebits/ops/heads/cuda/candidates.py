"""Each image's candidates, in a list whose length only the device knows.

Programs append to a list in whatever order they run. An entry is a score's key and the candidate's index, so
no two are equal, and sorting leaves no trace of that order. A 32-bit key shares an int64 word with its index,
and a 64-bit key is followed by it. Each image has two lists, between which merging goes back and forth.

The second axis of a launch grid runs over the images.
"""

from typing import NamedTuple

import torch
import triton
import triton.language as tl

from samebits.runtime.cuda.memory import clear_start
from samebits.runtime.cuda.results import scratch

_COUNT_WORDS = 16  # a cache line for each image's atomic additions
_COUNT_STRIDE = tl.constexpr(_COUNT_WORDS)
_LAST = tl.constexpr(2**63 - 1)  # the word of a masked entry


class Candidates(NamedTuple):
    lists: torch.Tensor  # the images' counts, then their entries
    images: int
    capacity: int
    int64_keys: bool


def new_candidates(images: int, capacity: int, int64_keys: bool, like: torch.Tensor) -> Candidates:
    lists = scratch(like, images * (_COUNT_WORDS + (2 * capacity << int64_keys)))
    clear_start(lists, images * _COUNT_WORDS)
    return Candidates(lists, images, capacity, int64_keys)


@triton.jit
def read_count(lists: tl.tensor) -> tl.tensor:
    return tl.load(lists + tl.program_id(1) * _COUNT_STRIDE).to(tl.int32)


@triton.jit
def list_of(lists: tl.tensor, capacity: tl.tensor, which: tl.tensor, INT64_KEYS: tl.constexpr) -> tl.tensor:
    entries = lists + tl.num_programs(1) * _COUNT_STRIDE
    return entries + capacity.to(tl.int64) * (2 * tl.program_id(1) + which) * (1 + INT64_KEYS)


@triton.jit
def read_entries(
    entries: tl.tensor, places: tl.tensor, mask: tl.tensor, INT64_KEYS: tl.constexpr
) -> tl.tuple:
    """The word that orders an entry, and its index."""
    if INT64_KEYS:
        word, index = tl.load(entries + 2 * places, mask, _LAST), tl.load(entries + 2 * places + 1, mask, 0)
    else:
        word = tl.load(entries + places, mask, _LAST)
        index = word
    return word, index.to(tl.int32)


@triton.jit
def write_entries(
    entries: tl.tensor, places: tl.tensor, entry: tl.tuple, mask: tl.tensor, INT64_KEYS: tl.constexpr
) -> None:
    tl.store(entries + (1 + INT64_KEYS) * places, entry[0], mask)
    if INT64_KEYS:
        tl.store(entries + 2 * places + 1, entry[1], mask)


@triton.jit
def comes_before(
    entries: tl.tensor, places: tl.tensor, mask: tl.tensor, own: tl.tuple, INT64_KEYS: tl.constexpr
) -> tl.tensor:
    word, index = read_entries(entries, places, mask, INT64_KEYS)
    before = word < own[0]
    if INT64_KEYS:
        before |= (word == own[0]) & (index < own[1]) & mask
    return before


@triton.jit
def append(
    lists: tl.tensor, capacity: tl.tensor, keys: tl.tensor, indices: tl.tensor, mask: tl.tensor
) -> None:
    """The last three have one shape, of one or two dimensions."""
    int64_keys: tl.constexpr = keys.dtype == tl.int64
    flags = mask.to(tl.int32)
    row_totals = tl.sum(flags, 1) if len(flags.shape) == 2 else flags
    total = tl.sum(row_totals, 0)
    if total > 0:
        first = tl.atomic_add(lists + tl.program_id(1) * _COUNT_STRIDE, total.to(tl.int64), sem="relaxed")
        places = first.to(tl.int32) + (tl.cumsum(row_totals, 0) - row_totals)
        if len(flags.shape) == 2:
            places = places[:, None] + (tl.cumsum(flags, 1) - flags)
        word = keys if int64_keys else keys.to(tl.int64) << 32 | indices
        write_entries(list_of(lists, capacity, 0, int64_keys), places, (word, indices), mask, int64_keys)
