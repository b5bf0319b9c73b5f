"""`topk` and `sort` on a GPU: a merge sort in which each entry finds its own place.

In a first run, that is the number of keys before it. In a merge, it comes of a binary search in each run.
Runs are cut at `k`, so little is left after the first merge. The last step writes the result.
"""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
import triton
import triton.language as tl

from samebits.core.planning import dense_strides, planned
from samebits.ops.layers.cuda.lines import line_integers, locate
from samebits.ops.layers.lines import lines_of
from samebits.ops.layers.params import Shape
from samebits.ops.ordering.cuda import sieve
from samebits.ops.ordering.params import OrderParams
from samebits.runtime.cuda.indices import narrow, offset
from samebits.runtime.cuda.inputs import key_of, read_number, worst_key
from samebits.runtime.cuda.launch import Kernel, Launch, blocks
from samebits.runtime.cuda.outputs import write_number
from samebits.runtime.cuda.results import Allocator, allocator
from samebits.runtime.cuda.vectors import tile_at

FIRST_RUN = 64  # a power of two
BEST_RUN = 512  # likewise, and a program's values, where only the best is wanted
FAN_IN = 8
RUNS_TOGETHER = 2
MERGING_BLOCK = 128


class _Runs(NamedTuple):
    """Those that a step makes, each from `span` of a line's values. They lie `pitch` apart."""

    span: int
    pitch: int
    runs: int  # in a line
    last: int  # the length of its last one
    start: int  # of their keys, whose indices lie `entries` further on
    entries: int


class _Plan(NamedTuple):
    new_values: Allocator
    new_indices: Allocator
    new_scratch: Allocator | None
    launches: list[Launch]
    stages: Sequence[sieve.Stage] = ()


def first_ones(x: torch.Tensor, params: OrderParams) -> tuple[torch.Tensor, torch.Tensor]:
    plan = _plan(params, x.stride(), x.dtype)
    if plan is None:
        return first_ones(x.contiguous(), params)
    values, indices = plan.new_values(x), plan.new_indices(x)
    scratch = indices if plan.new_scratch is None else plan.new_scratch(x)
    for new_entries, fill, by_entry in plan.stages:
        fill(entries := new_entries(x), x, scratch)
        scratch = first_ones(entries, by_entry)[0]
    for launch in plan.launches:
        launch(x, scratch, values, indices)
    return values, indices


@planned
def _plan(params: OrderParams, strides: Shape, dtype: torch.dtype) -> _Plan | None:
    results = allocator(params.shape, dtype), allocator(params.shape, torch.int64)
    if not math.prod(params.shape):
        return _Plan(*results, None, [])
    lines = lines_of(params.x_shape, params.axis, params.axis + 1, strides, dense_strides(params.shape))
    if lines is None:
        return None
    if sieve.is_worth_it(lines, params, dtype):
        stages, write = sieve.stages(lines, params)
        return _Plan(*results, None, [write], stages)
    length, flip = lines.line.size, 0 if params.descending else -1
    steps: list[_Runs] = []
    only_best = params.kept == 1
    width = max(min(1 << (length - 1).bit_length(), BEST_RUN), FIRST_RUN) if only_best else FIRST_RUN
    span = min(length, width)
    while not steps or steps[-1].runs > 1:
        pitch, runs = min(span, params.kept), blocks(length, span)
        steps.append(
            _Runs(span, pitch, runs, min(length - (runs - 1) * span, pitch), 0, lines.total * runs * pitch)
        )
        span = min(span * FAN_IN, length)
    half = 2 * max((each.entries for each in steps[:-1]), default=0)  # of the scratch. The two take turns
    steps = [each._replace(start=half * (place % 2)) for place, each in enumerate(steps)]

    integers = line_integers(lines)
    together = BEST_RUN // width if only_best else RUNS_TOGETHER
    grid, counting = (blocks(lines.total * steps[0].runs, together), 1), (only_best, together, width)
    launches = [Launch(_count, grid, 2, (*integers, flip, steps[0]), (len(steps) == 1, *counting))]
    for source, target in itertools.pairwise(steps):
        grid, constants = (blocks(source.entries, MERGING_BLOCK), 1), (MERGING_BLOCK, FAN_IN)
        share = blocks(target.pitch, max(min(FAN_IN, source.runs) - 2, 1))
        searching = source, target, source.pitch.bit_length(), share
        launches.append(Launch(_merge, grid, 4, (*integers, *searching), (target.runs == 1, *constants)))
    key_type = torch.int32 if dtype.is_floating_point and dtype != torch.float64 else torch.int64
    size = max((each.start + 2 * each.entries for each in steps[:-1]), default=0)
    return _Plan(*results, allocator((size,), key_type) if size else None, launches)


@triton.jit
def _put(places: tl.tuple, entry: tl.tuple, mask: tl.tensor, LAST: tl.constexpr) -> None:
    """`entry` is its line, its run, its rank there, its key and its index."""
    x, scratch, values, indices, outer, middle, inner, line, counts, target = places
    row, run, rank, key, index = entry
    mask &= rank < narrow(target.pitch)
    if LAST:
        x_at, y_at, _mask_at, _inner_at = locate(narrow(row), outer, middle, inner, counts)
        value = read_number(x + (x_at + offset(index, line.x_stride)), mask)
        y_at += offset(rank, line.y_stride)
        tl.store(indices + y_at, index, mask)
        if value.dtype.is_floating():
            write_number(values + y_at, value, mask)
        else:
            tl.store(values + y_at, value, mask)
    else:
        at = scratch + (target.start + (row * target.runs + run) * target.pitch + rank)
        tl.store(at, key, mask)
        tl.store(at + target.entries, index, mask)


@Kernel
def _count(
    x: tl.tensor,
    scratch: tl.tensor,
    values: tl.tensor,
    indices: tl.tensor,
    outer: tl.tuple,
    middle: tl.tuple,
    inner: tl.tuple,
    line: tl.tuple,
    counts: tl.tuple,
    flip: tl.tensor,
    target: tl.tuple,
    LAST: tl.constexpr,
    ONLY_BEST: tl.constexpr,
    RUNS: tl.constexpr,
    SPAN: tl.constexpr,
) -> None:
    own = (tl.program_id(0).to(tl.int64) * RUNS + tl.arange(0, RUNS))[:, None]
    place = tl.arange(0, SPAN)[None, :]
    row, run = own // target.runs, narrow(own % target.runs)
    index = run * SPAN + place
    first = x + locate(narrow(row), outer, middle, inner, counts)[0]
    addresses, mask = tile_at(
        first, offset(index, line.x_stride), row < counts.total, index < line.size, 1, False
    )
    key = key_of(read_number(addresses, mask))
    key = tl.where(mask, key ^ flip.to(key.dtype), worst_key(key))
    if ONLY_BEST:
        best = tl.min(key, 1, keep_dims=True)
        index = tl.min(tl.where(key == best, index, 0x7FFF_FFFF), 1, keep_dims=True)
        key, rank, mask = best, tl.zeros_like(index), row < counts.total
    else:
        others, ours = key[:, :, None], key[:, None, :]
        is_before = (others < ours) | ((others == ours) & (place[:, :, None] < place[:, None, :]))
        rank = tl.sum(is_before.to(tl.int32), 1)
    places = x, scratch, values, indices, outer, middle, inner, line, counts, target
    _put(places, (row, run, rank, key, index), mask, LAST)


@triton.jit
def _length(run: tl.tensor, source: tl.tuple) -> tl.tensor:
    """0 for a run past the line's end."""
    last = narrow(source.runs) - 1
    return tl.where(run < last, narrow(source.pitch), tl.where(run == last, narrow(source.last), 0))


@Kernel
def _merge(
    x: tl.tensor,
    scratch: tl.tensor,
    values: tl.tensor,
    indices: tl.tensor,
    outer: tl.tuple,
    middle: tl.tuple,
    inner: tl.tuple,
    line: tl.tuple,
    counts: tl.tuple,
    source: tl.tuple,
    target: tl.tuple,
    steps: tl.tensor,
    share: tl.tensor,
    LAST: tl.constexpr,
    BLOCK: tl.constexpr,
    FAN_IN: tl.constexpr,
) -> None:
    own = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    row = own // source.pitch // source.runs
    run = narrow(own // source.pitch % source.runs)
    place = narrow(own % source.pitch)
    mask = (row < counts.total) & (place < _length(run, source))
    key = tl.load(scratch + source.start + own, mask, 0)
    index = tl.load(scratch + source.start + source.entries + own, mask, 0)

    others = (run // FAN_IN * FAN_IN)[:, None] + tl.arange(0, FAN_IN)[None, :]
    lasts = scratch + (source.start + row * source.runs * source.pitch - 1)[:, None]
    starts = others * narrow(source.pitch)
    lengths = tl.where(mask[:, None] & (others != run[:, None]), _length(others, source), 0)
    ahead, step = tl.zeros_like(lengths), 1 << narrow(steps) - 1
    # One look at each run, `share` entries in, rules out most of what the cut would drop.
    addresses, inside = tile_at(
        lasts, starts + narrow(share), lengths >= narrow(share), mask[:, None], 0, False
    )
    beaten = inside & (tl.load(addresses, inside, 0) < key[:, None])
    mask &= place + tl.sum(beaten.to(tl.int32), 1) * share.to(tl.int64) < target.pitch
    # Equal keys come first in an earlier run. Nothing comes before the least key in a later one.
    bounds = tl.where(others < run[:, None], key[:, None], key[:, None] - 1)
    lengths = tl.where(mask[:, None] & (bounds <= key[:, None]), lengths, 0)
    for _ in range(narrow(steps) * tl.max(mask.to(tl.int32))):
        addresses, inside = tile_at(
            lasts, starts + ahead + step, ahead + step <= lengths, ahead == ahead, 0, False
        )
        passed = inside & (tl.load(addresses, inside) <= bounds)
        ahead, step = tl.where(passed, ahead + step, ahead), step >> 1
    entry = row, run // FAN_IN, place + tl.sum(ahead, 1), key, index
    _put((x, scratch, values, indices, outer, middle, inner, line, counts, target), entry, mask, LAST)
