"""A stable sort of up to a few hundred thousand keys in two or three launches, where `torch.sort` takes ten.

A key's place is the number of keys before it. In a short run they are counted one by one, and in a merge by a
binary search of each other run. That is more work than a radix sort, but no thread waits for another.
"""

from typing import NamedTuple

import torch
import triton
import triton.language as tl

from samebits.ops.nms.params import KeyRange
from samebits.runtime.cuda.inputs import passes, read_key, worst_key
from samebits.runtime.cuda.launch import Kernel, blocks
from samebits.runtime.cuda.results import scratch

MAX_KEYS_MERGED = 2**18  # `torch.sort` takes more
SHORTEST_RUN, LONGEST_RUN, FAN_IN = 256, 1024, 32  # powers of two
COUNTING_BLOCK, COUNTING_WARPS = 16, 2
MERGING_BLOCK, RUNS_AT_ONCE, MERGING_WARPS = 32, 16, 4
COPYING_BLOCK = 256


class Runs(NamedTuple):
    """Keys and their rows, sorted within each `length` of them. One merge is left."""

    keys: torch.Tensor
    rows: torch.Tensor
    length: int


def sort_into_runs(scores: torch.Tensor, passing: KeyRange) -> Runs:
    """There is at least one score."""
    size, narrow = scores.shape[0], scores.dtype.is_floating_point and scores.dtype.itemsize <= 4
    keys, integers = scratch(scores, size, torch.int32 if narrow else torch.int64), (size, passing)
    if size > MAX_KEYS_MERGED:
        grid = blocks(size, COPYING_BLOCK), 1
        _write_keys.launch(grid, 4, (keys, scores), (*integers, scores.stride()[0]), (COPYING_BLOCK,))
        return Runs(*keys.sort(stable=True), 1 << size.bit_length())
    length = 1 << (blocks(size, FAN_IN) - 1).bit_length()
    runs = Runs(keys, scratch(scores, size), length if SHORTEST_RUN < length <= LONGEST_RUN else SHORTEST_RUN)
    _count_runs.launch(
        (blocks(size, COUNTING_BLOCK), 1),
        COUNTING_WARPS,
        (keys, runs.rows, scores),
        (*integers, scores.stride()[0], runs.length),
        (COUNTING_BLOCK, SHORTEST_RUN),
    )
    while runs.length * FAN_IN < size:
        fan_in = FAN_IN // 2 if runs.length * FAN_IN * FAN_IN // 2 >= size else FAN_IN
        runs = _merged(runs, runs.length * fan_in)
    return runs


def sort_keys(scores: torch.Tensor, passing: KeyRange) -> tuple[torch.Tensor, torch.Tensor]:
    """The keys in order, and their rows."""
    runs, size = sort_into_runs(scores, passing), scores.shape[0]
    return (runs if runs.length >= size else _merged(runs, 1 << size.bit_length()))[:2]


def _merged(runs: Runs, length: int) -> Runs:
    keys, size = runs.keys, runs.keys.shape[0]
    merged = Runs(scratch(keys, size, keys.dtype), scratch(keys, size), length)
    _merge_runs.launch(
        (blocks(size, MERGING_BLOCK), 1),
        MERGING_WARPS,
        (merged.keys, merged.rows, keys, runs.rows),
        (size, runs.length, length),
        (MERGING_BLOCK, RUNS_AT_ONCE),
    )
    return merged


@triton.jit
def ranking_key(scoring: tl.tuple, rows: tl.tensor) -> tl.tensor:
    """Scores that do not pass, and rows past the end, get the last key. If that key passes, all do."""
    scores, stride, size, passing = scoring
    key = read_key(scores, rows, stride, rows < size)
    return tl.where((rows < size) & passes(key, passing), key, worst_key(key))


@triton.jit
def count_ahead(
    scoring: tl.tuple, key: tl.tensor, start: tl.tensor, stop: tl.tensor, CHUNK: tl.constexpr
) -> tl.tensor:
    """How many of those rows come before each of the program's own, whose keys are `key`."""
    BLOCK: tl.constexpr = key.shape[0]
    rows = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    # Position breaks ties, but needs comparing only in the chunk that holds this block.
    own_chunk = tl.program_id(0) * BLOCK // CHUNK * CHUNK
    lanes, own = tl.arange(0, CHUNK)[None, :], key[:, None]
    other = ranking_key(scoring, own_chunk + lanes)
    ahead = ((other < own) | ((other == own) & (own_chunk + lanes < rows[:, None]))).to(tl.int32)
    for first in range(start, own_chunk, CHUNK):
        ahead += (ranking_key(scoring, lanes + first) <= own).to(tl.int32)
    for first in range(own_chunk + CHUNK, stop, CHUNK):
        ahead += (ranking_key(scoring, lanes + first) < own).to(tl.int32)
    return tl.sum(ahead, 1)


@triton.jit
def merged_places(
    keys: tl.tensor,
    run: tl.tensor,
    start: tl.tensor,
    stop: tl.tensor,
    BLOCK: tl.constexpr,
    RUNS: tl.constexpr,
) -> tl.tensor:
    """Where the program's keys go once the runs from `start` to `stop` are one. Its block lies in one run.

    A warp has the whole block and one other run, so its searches stay close together.
    """
    first = tl.program_id(0) * BLOCK
    own_run, places = first & -run, first + tl.arange(0, BLOCK)
    if stop - start > run:
        lanes = tl.arange(0, RUNS * BLOCK)
        own = tl.load(keys + first + lanes % BLOCK, first + lanes % BLOCK < stop, 0)
        ahead = tl.zeros_like(lanes)
        for group in range(start, stop, RUNS * run):
            begin = group + lanes // BLOCK * run
            length = tl.where(begin == own_run, 0, tl.minimum(stop - begin, run))
            found, step = tl.zeros_like(lanes), run
            while step > 0:
                exists = found + step <= length
                other = tl.load(keys + (begin + found + step - 1), exists, 0)
                found += tl.where(exists & ((other < own) | ((other == own) & (begin < own_run))), step, 0)
                step >>= 1
            ahead += found
        places += start - own_run + tl.sum(tl.reshape(ahead, (RUNS, BLOCK)), 0)
    return places


@Kernel
def _write_keys(
    keys: tl.tensor,
    scores: tl.tensor,
    size: tl.tensor,
    passing: tl.tuple,
    score_stride: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    rows = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(keys + rows, ranking_key((scores, score_stride, size, passing), rows), rows < size)


@Kernel
def _count_runs(
    keys: tl.tensor,
    sorted_rows: tl.tensor,
    scores: tl.tensor,
    size: tl.tensor,
    passing: tl.tuple,
    score_stride: tl.tensor,
    run: tl.tensor,
    BLOCK: tl.constexpr,
    CHUNK: tl.constexpr,
) -> None:
    size, run = size.to(tl.int32), run.to(tl.int32)
    scoring, start = (scores, score_stride, size, passing), tl.program_id(0) * BLOCK & -run
    rows = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    key = ranking_key(scoring, rows)
    places = start + count_ahead(scoring, key, start, tl.minimum(start + run, size), CHUNK)
    tl.store(keys + places, key, rows < size)
    tl.store(sorted_rows + places, rows, rows < size)


@Kernel
def _merge_runs(
    merged_keys: tl.tensor,
    merged_rows: tl.tensor,
    keys: tl.tensor,
    rows: tl.tensor,
    size: tl.tensor,
    run: tl.tensor,
    merged_run: tl.tensor,
    BLOCK: tl.constexpr,
    RUNS: tl.constexpr,
) -> None:
    size, merged_run = size.to(tl.int32), merged_run.to(tl.int32)
    slots, start = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK), tl.program_id(0) * BLOCK & -merged_run
    key, row = tl.load(keys + slots, slots < size), tl.load(rows + slots, slots < size)
    places = merged_places(keys, run.to(tl.int32), start, tl.minimum(start + merged_run, size), BLOCK, RUNS)
    tl.store(merged_keys + places, key, slots < size)
    tl.store(merged_rows + places, row, slots < size)
