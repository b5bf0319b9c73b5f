"""Soft-NMS among the members of a stage, all at once, with the bits of one pick after another.

A *standing* is a score's key and a row, and the lesser is picked first. No score rises. So a box that stands
before all its live neighbours has its final score, and a picked neighbour that stands before all the live
ones is the next to decay it, whatever those turn out to be. Both hold however old the news of a neighbour is.

A *visit* applies such picks in order, up to the box's new *horizon*: the best neighbour that it has to wait
for. The box then sleeps until that one is settled, or has fallen behind it. The best live box never sleeps.

A box's *state* is one word, which needs no fence: its key while it is live, which is negative since its score
is positive, minus that once it is picked, and 0 once it has fallen behind the *bar*, where the stage ends.
"""

import functools
from typing import NamedTuple

import torch
import triton
import triton.language as tl

from samebits.ops.box_iou.cuda.boxes import read_box
from samebits.ops.nms.cuda.box_table import BoxTable, header_of
from samebits.ops.soft_nms.cuda.decay import decayed, factor_of
from samebits.ops.soft_nms.cuda.graph import (
    CROWDED,
    EXHAUSTED,
    HEADER_WORDS,
    LOSSES,
    UNSETTLED,
    Graph,
    members_after,
    parts_of,
)
from samebits.ops.soft_nms.params import SoftParams
from samebits.runtime.cuda.inputs import key_of, worst_key
from samebits.runtime.cuda.launch import INTERPRETED, Kernel, blocks
from samebits.runtime.cuda.scalars import to_bits

PROGRAMS_PER_PROCESSOR, REGISTERS = 16, 128  # every GPU runs so many at once, with a warp each
MEMBERS_PER_PROGRAM = 64
NEIGHBOURS_AT_ONCE = 128
# A program ends after so many looks in which no box is settled anywhere, since it may be waiting for one that
# cannot start before. The next launch goes on from there.
PATIENCE = 1 if INTERPRETED else 512
PATIENCE_IN_WAVES = 8  # of programs, each with the next ranks, when a GPU cannot hold them all

_LAST_ROW = tl.constexpr(2**31 - 1)


class Outcome(NamedTuple):
    picks: int  # none if the stage is crowded
    is_last: bool  # then `picks` may count boxes that took no part
    next_members: int


@functools.cache
def _processors(device: int) -> int:
    """Without a device, an H200's."""
    return 132 if device < 0 else torch.cuda.get_device_properties(device).multi_processor_count


def settle(
    graph: Graph, table: BoxTable, boxes: torch.Tensor, scores: torch.Tensor, params: SoftParams, last: int
) -> Outcome:
    """Picks get their final `scores`, and the other members some that are behind the bar.

    The bar is the first box after the stage, or else the end of the key `last`.
    """
    at_once = _processors(boxes.get_device()) * PROGRAMS_PER_PROCESSOR
    programs = blocks(graph.members, MEMBERS_PER_PROGRAM) if INTERPRETED else min(graph.members, at_once)
    waves = blocks(graph.members, programs * MEMBERS_PER_PROGRAM)
    patience = PATIENCE if waves == 1 else min(PATIENCE, PATIENCE_IN_WAVES)
    while True:
        _settle.launch(
            (programs, waves),
            1,
            (graph.words, table.words, scores, boxes),
            (graph[1:], last, boxes.stride(), to_bits(params.threshold, params.sigma), patience),
            (table.float64, params.sigma > 0, MEMBERS_PER_PROGRAM, NEIGHBOURS_AT_ONCE),
            REGISTERS,
        )
        header = graph.words[:HEADER_WORDS].tolist()
        if header[CROWDED.value]:
            return Outcome(0, False, members_after(graph, header))
        if not header[UNSETTLED.value]:
            is_last = header[EXHAUSTED.value] or graph.start + graph.members == graph.size
            return Outcome(graph.members - header[LOSSES.value], is_last, members_after(graph, header))


@triton.jit
def _is_before(a: tl.tuple, b: tl.tuple) -> tl.tensor:
    key, other_key = tl.broadcast(a[0], b[0])
    row, other_row = tl.broadcast(a[1], b[1])
    return (key < other_key) | ((key == other_key) & (row < other_row))


@triton.jit
def _either(condition: tl.tensor, a: tl.tuple, b: tl.tuple) -> tl.tuple:
    return tl.where(condition, a[0], b[0]), tl.where(condition, a[1], b[1])


@triton.jit
def _best_of(standings: tl.tuple) -> tl.tuple:
    key = tl.min(standings[0])
    return key, tl.min(tl.where(standings[0] == key, standings[1], _LAST_ROW))


@triton.jit
def _chosen(values: tl.tensor, is_chosen: tl.tensor) -> tl.tensor:
    """The integer in the one such lane."""
    return tl.min(tl.where(is_chosen, values, worst_key(values)))


@triton.jit
def _scan(
    lists: tl.tensor,
    states: tl.tensor,
    begin: tl.tensor,
    end: tl.tensor,
    horizon: tl.tuple,
    LANES: tl.constexpr,
) -> tl.tuple:
    """The picks from `horizon` on that come next, at most one to a lane, and the horizon after them."""
    lanes = tl.arange(0, LANES)
    nobody = tl.zeros_like(lanes).to(horizon[0].dtype), tl.zeros_like(lanes)
    picks, obstacles = nobody, nobody
    rows = tl.load(lists + begin + lanes, begin + lanes < end, -1)
    for first in range(begin, end, LANES):
        state, ahead = tl.load(states + rows, rows >= 0, 0, volatile=True), first + LANES + lanes
        met, rows = (-tl.abs(state), rows), tl.load(lists + ahead, ahead < end, -1)
        met = _either(_is_before(met, horizon), nobody, met)
        wins = (state > 0) & (met[0] < 0) & _is_before(met, picks)
        picks, loser = _either(wins, met, picks), _either(wins, picks, met)
        obstacles = _either(_is_before(loser, obstacles), loser, obstacles)
    horizon = _best_of(obstacles)
    return _either(_is_before(picks, horizon), picks, nobody), horizon


@triton.jit
def _decay(
    own: tl.tuple, picks: tl.tuple, inputs: tl.tuple, FLOAT64: tl.constexpr, GAUSSIAN: tl.constexpr
) -> tl.tensor:
    """The key of `own` after `picks`. Minus a positive score's key is its bits."""
    boxes, strides, rule = inputs
    key, best = own[0], _best_of(picks)
    if best[0] < 0:
        number: tl.constexpr = tl.float32 if key.dtype == tl.int32 else tl.float64
        box = read_box(boxes, own[1], strides[0], strides[1], True, "xyxy", FLOAT64)
        others = read_box(boxes, picks[1], strides[0], strides[1], picks[0] < 0, "xyxy", FLOAT64)
        factors = factor_of(others, box, rule, GAUSSIAN).to(number).to(key.dtype, bitcast=True)
        score, keys = (-key).to(number, bitcast=True), picks[0]
        while best[0] < 0:
            is_next = (keys == best[0]) & (picks[1] == best[1])
            score = decayed(score, _chosen(factors, is_next).to(number, bitcast=True))
            keys = tl.where(is_next, 0, keys)
            best = _best_of((keys, picks[1]))
        key = -score.to(key.dtype, bitcast=True)
    return key


@triton.jit
def _bar_of(
    words: tl.tensor, sources: tl.tensor, scores: tl.tensor, stage: tl.tuple, last: tl.tensor
) -> tl.tuple:
    stop = stage[0] + stage[1]
    row = tl.load(sources + stop, stop < stage[2], -1).to(tl.int32)
    key = key_of(tl.load(scores + row, row >= 0, 0.0))
    tl.store(words + EXHAUSTED, 1, (row < 0) & (tl.program_id(0) == 0))
    return tl.where(row >= 0, key, (last + 1).to(key.dtype)), row


@Kernel
def _settle(
    words: tl.tensor,
    table: tl.tensor,
    scores: tl.tensor,
    boxes: tl.tensor,
    stage: tl.tuple,
    last: tl.tensor,
    box_strides: tl.tuple,
    rule: tl.tuple,
    patience: tl.tensor,
    FLOAT64: tl.constexpr,
    GAUSSIAN: tl.constexpr,
    MEMBERS: tl.constexpr,
    LANES: tl.constexpr,
) -> None:
    """A program watches the horizons of its members, and visits the best ranked one that wakes."""
    sources, lanes = header_of(table, 1), tl.arange(0, MEMBERS)
    notes, states, lists = parts_of(words, stage, scores)
    bar = _bar_of(words, sources, scores, stage, last)
    places = tl.program_id(0) + (tl.program_id(1) * MEMBERS + lanes) * tl.num_programs(0)
    takes_part = (places < stage[1]) & (tl.load(words + CROWDED) == 0)
    rows = tl.load(sources + stage[0] + places, takes_part, -1).to(tl.int32)
    keys = tl.load(states + rows, rows >= 0, 0)
    begins, ends = tl.load(notes[0] + places, keys < 0, 0), tl.load(notes[1] + places, keys < 0, 0)
    horizons = tl.load(notes[2] + places, keys < 0, 0), tl.load(notes[3] + places, keys < 0, 0)

    left, looks, unsettled = tl.sum((keys < 0).to(tl.int32)), tl.zeros((), tl.int32), tl.zeros((), tl.int64)
    losses = tl.zeros_like(left)
    while (left > 0) & (looks <= patience):
        watched = tl.load(states + horizons[1], keys < 0, 0, volatile=True), horizons[1]
        lane = _chosen(lanes, (keys < 0) & ~_is_before(watched, (keys, rows)))
        if lane < MEMBERS:
            is_own = lanes == lane
            row, horizon = _chosen(rows, is_own), (_chosen(horizons[0], is_own), _chosen(horizons[1], is_own))
            picks, horizon = _scan(
                lists, states, _chosen(begins, is_own), _chosen(ends, is_own), horizon, LANES
            )
            key = _decay((_chosen(keys, is_own), row), picks, (boxes, box_strides, rule), FLOAT64, GAUSSIAN)
            is_in = _is_before((key, row), bar)
            state = tl.where(is_in, tl.where(_is_before((key, row), horizon), -key, key), 0)
            tl.atomic_xchg(states + row, state, sem="relaxed")
            if state >= 0:
                tl.store(scores + row, (-key).to(scores.dtype.element_ty, bitcast=True))
                tl.atomic_add(words + UNSETTLED, -1, sem="relaxed")
                left, losses = left - 1, losses + (state == 0).to(tl.int32)
            keys, horizons = tl.where(is_own, state, keys), _either(is_own, horizon, horizons)
            looks = tl.zeros_like(looks)
        else:
            looks += 1
            if looks > patience:
                before, unsettled = unsettled, tl.load(words + UNSETTLED, volatile=True)
                looks = tl.where(before == unsettled, looks, 0)
    tl.store(notes[2] + places, horizons[0], keys < 0)
    tl.store(notes[3] + places, horizons[1], keys < 0)
    tl.atomic_add(words + LOSSES, losses.to(tl.int64), losses > 0, sem="relaxed")
