"""`nms` and `batched_nms` on a GPU."""

import torch

from samebits.cuda.box_table import kept_counts
from samebits.cuda.ranking import rank_images, rank_labels
from samebits.cuda.suppression import suppress
from samebits.ops.options import KeyRange, KillTest

# Giving labels segments of their own lets them settle side by side, but costs a sort and a merge. On an
# H100 it breaks even at 5,000 boxes, and takes 29,922 in 0.41 ms instead of 1.11.
MOST_LABELLED_BOXES_IN_ONE_SEGMENT = 5000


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
    if labels is None or labels.shape[0] <= MOST_LABELLED_BOXES_IN_ONE_SEGMENT:
        table = rank_images(boxes, scores, labels, wide, passing)
        kept = suppress(table, test, limit)
        return kept.resize_(int(kept_counts(table).item()))  # the only wait; shrinking copies nothing
    table, order = rank_labels(boxes, scores, labels, wide, passing)
    kept_ranks = suppress(table, test, limit)
    is_kept = order.new_zeros(table.columns + 1, dtype=torch.bool).index_fill_(0, kept_ranks, True)
    return order[is_kept[:-1]][:limit]  # the padding, -1, marked the spare last place
