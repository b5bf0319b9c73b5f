"""`soft_nms` on a GPU.

A pick depends only on better ones. So the best boxes, as many as have room for their lists of neighbours,
give the start of the result. Usually that is all of them. If not, their picks decay the rest, which is
ranked again.
"""

import torch
import triton.language as tl

from samebits.ops.nms.cuda.box_table import BoxTable, locate
from samebits.ops.nms.cuda.ranking import rank_all
from samebits.ops.soft_nms.cuda.decay import apply_picks
from samebits.ops.soft_nms.cuda.graph import link
from samebits.ops.soft_nms.cuda.rising import pick_in_turn
from samebits.ops.soft_nms.cuda.settling import settle
from samebits.ops.soft_nms.params import SoftParams
from samebits.runtime.cuda.launch import Kernel, blocks
from samebits.runtime.cuda.memory import mailbox
from samebits.runtime.cuda.outputs import write_number

BLOCK = 256
MAX_MEMBERS = 2**23  # places in their lists are int32


def soft_nms(
    boxes: torch.Tensor, scores: torch.Tensor, labels: torch.Tensor | None, params: SoftParams, limit: int
) -> tuple[torch.Tensor, torch.Tensor]:
    indices = boxes.new_empty(limit, dtype=torch.int64)
    decayed = boxes.new_empty(limit, dtype=scores.dtype if scores.is_floating_point() else torch.float64)
    if limit == 0:
        return indices, decayed
    number = torch.float32 if decayed.itemsize <= 4 else torch.float64
    table, finals = _ranked_finally(
        boxes.detach(), scores.detach().to(number, copy=True), labels, params, limit
    )
    count = mailbox(device := boxes.get_device())
    _write_picks.launch(
        (blocks(limit, BLOCK), 1),
        4,
        (indices, decayed, table.words, finals),
        (table.columns, limit, count.address),
        (BLOCK,),
    )
    picks = count.collect(device)
    return indices.resize_(picks), decayed.resize_(picks)


def _ranked_finally(
    boxes: torch.Tensor, scores: torch.Tensor, labels: torch.Tensor | None, params: SoftParams, limit: int
) -> tuple[BoxTable, torch.Tensor]:
    """A table that starts with at least `limit` picks, or else has all, and their scores."""
    if params.threshold >= 1:
        return rank_all(boxes, scores, labels, params.float64, params.passing), scores
    if params.has_rising_scores(scores):
        table = rank_all(boxes, scores, labels, params.float64, params.passing)
        return pick_in_turn(table, scores, params, limit), scores
    size, done, active = len(scores), 0, params.active
    members = 8 * limit + 256
    table = rank_all(boxes, scores, labels, params.float64, active)
    while True:
        members = min(members, MAX_MEMBERS, size - done)
        lowered = scores if done + members == size else scores.clone()
        graph = link(table, done, members, scores, params.threshold)
        picks, is_last, members = settle(graph, table, boxes, lowered, params, active.last)
        del graph  # its lists would double the peak beside the next stage's
        if not (picks or is_last):
            continue
        table = rank_all(boxes, lowered, labels, params.float64, params.passing)
        if is_last or done + picks >= limit:
            return table, lowered
        apply_picks(table, range(done, done + picks), scores, lowered, params)
        scores, done = lowered, done + picks
        table = rank_all(boxes, scores, labels, params.float64, active)


@Kernel
def _write_picks(
    indices: tl.tensor,
    decayed: tl.tensor,
    words: tl.tensor,
    scores: tl.tensor,
    size: tl.tensor,
    limit: tl.tensor,
    report: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    sources = locate(words, size, 0, size, False, False)[0]
    ranks = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    rows, next_rows = (
        tl.load(sources + ranks, ranks < limit, -1),
        tl.load(sources + ranks + 1, ranks + 1 < limit, -1),
    )
    tl.store(indices + ranks, rows, rows >= 0)
    write_number(decayed + ranks, tl.load(scores + rows, rows >= 0, 0.0), rows >= 0)
    addresses = report.to(tl.int64).to(tl.pointer_type(tl.int64)) + tl.zeros_like(ranks)
    tl.store(addresses, ranks + (rows >= 0).to(tl.int32), (next_rows < 0) & ((rows >= 0) | (ranks == 0)))
