"""`nms` and `batched_nms` on a GPU."""

import torch

from samebits.cuda.box_table import BoxTable, rows_of
from samebits.cuda.label_segments import merge_kept, rank_labels
from samebits.cuda.memory import mailbox
from samebits.cuda.ranking import rank_all
from samebits.cuda.suppression import suppress
from samebits.cuda.thinning import thin_out
from samebits.ops.options import EVERY_KEY, KeyRange, KillTest

# The break-evens on an H100. Giving labels segments of their own spares most pairs, but costs a sort and a
# merge. The tree costs about 1 ms, and cannot stop at a limit as the engine does.
MOST_LABELLED_BOXES_IN_ONE_SEGMENT = 11_000
MOST_BOXES_WITHOUT_TREE = 50_000
MOST_OUTPUT_WITHOUT_TREE = 2000


def nms(
    boxes: torch.Tensor,
    scores: torch.Tensor,
    labels: torch.Tensor | None,
    wide: bool,
    test: KillTest,
    passing: KeyRange,
    limit: int,
) -> torch.Tensor:
    if limit == 0:
        return boxes.new_empty(0, dtype=torch.int64)
    size = scores.shape[0]
    if size > MOST_BOXES_WITHOUT_TREE:
        table = rank_all(boxes, scores, labels, wide, passing)
        table.longest = MOST_BOXES_WITHOUT_TREE  # the best of them often settle the matter
        few_pass = passing != EVERY_KEY and rows_of(table)[0][table.longest].item() < 0
        if few_pass or limit <= MOST_OUTPUT_WITHOUT_TREE:
            kept = _kept(table, test, limit)
            if few_pass or len(kept) == limit:
                return kept
        return _through_tree(table, test)[:limit]
    if labels is None or size <= MOST_LABELLED_BOXES_IN_ONE_SEGMENT:
        return _kept(rank_all(boxes, scores, labels, wide, passing), test, limit)
    table, seats = rank_labels(boxes, scores, labels, wide, passing)
    return _kept(table, test, limit, seats)


def _kept(table: BoxTable, test: KillTest, limit: int, seats: torch.Tensor | None = None) -> torch.Tensor:
    device = table.words.get_device()
    kept, count = table.words.new_empty(limit if seats is None else table.columns), mailbox(device)
    if seats is None:
        suppress(table, test, limit, kept, count.address)
    else:
        suppress(table, test, limit, kept)
        merge_kept(table, seats, limit, kept, count.address)
    return kept.resize_(count.collect(device))  # shrinking copies nothing


def _through_tree(table: BoxTable, test: KillTest) -> torch.Tensor:
    (is_kept, ranks), (sources, labels, numbers) = thin_out(table, test), rows_of(table)
    if len(ranks):
        labels = None if labels is None else labels[ranks]
        rest = rank_all(numbers.T[ranks], -ranks, labels, table.wide, EVERY_KEY)
        is_kept.index_fill_(0, ranks[_kept(rest, test, len(ranks))], True)
    return sources[is_kept]
