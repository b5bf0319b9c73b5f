"""`nms` and `batched_nms` on a GPU."""

import torch

from samebits.ops.nms.cuda import ranking
from samebits.ops.nms.cuda.box_table import SHAPES, BoxTable, rows_of
from samebits.ops.nms.cuda.formats import read_again
from samebits.ops.nms.cuda.label_segments import merge_kept, rank_labels
from samebits.ops.nms.cuda.pruning import through_tree
from samebits.ops.nms.cuda.ranking import rank_all
from samebits.ops.nms.cuda.suppression import suppress
from samebits.ops.nms.formulas import IOU
from samebits.ops.nms.params import EVERY_KEY, KeyRange, OverlapThreshold
from samebits.runtime.cuda.launch import INTERPRETED, rehearsing
from samebits.runtime.cuda.memory import mailbox
from samebits.runtime.cuda.results import scratch

# The break-evens on an H100. Giving labels segments of their own spares most pairs, but costs a sort and a
# merge. The tree costs about 0.3 ms, and cannot stop at a limit as the engine does.
MAX_LABELLED_BOXES_IN_ONE_SEGMENT = 11_000
MAX_BOXES_WITHOUT_TREE = 50_000
MAX_OUTPUT_WITHOUT_TREE = 2000


def nms(
    boxes: torch.Tensor,
    scores: torch.Tensor,
    labels: torch.Tensor | None,
    float64: bool,
    test: OverlapThreshold,
    passing: KeyRange,
    limit: int,
    fmt: str = "xyxy",
    claims: torch.Tensor | None = None,
) -> torch.Tensor:
    """`claims` is for a call in which all pass, with no limit. See `suppress`."""
    if limit == 0:
        return boxes.new_empty(0, dtype=torch.int64)
    size, inputs = scores.shape[0], (boxes, scores, labels, float64, passing, SHAPES.get(fmt, 0))
    if size > MAX_BOXES_WITHOUT_TREE:
        table = read_again(rank_all(*inputs), boxes, fmt)
        table.longest = MAX_BOXES_WITHOUT_TREE  # the best of them often settle the matter
        few_pass = passing != EVERY_KEY and rows_of(table)[0][table.longest].item() < 0
        if few_pass or limit <= min(MAX_OUTPUT_WITHOUT_TREE, size - 1):
            kept = _kept(table, test, limit)
            if few_pass or len(kept) == limit:
                return kept
        return through_tree(table, test, limit, claims)
    if labels is None or size <= MAX_LABELLED_BOXES_IN_ONE_SEGMENT:
        table = rank_all(*inputs)
    else:
        table = rank_labels(boxes, scores, labels, *inputs[3:])
    return _kept(read_again(table, boxes, fmt), test, limit, claims)


def rehearse(capability: int) -> None:
    """Compile the kernels that a detector's usual calls take."""
    if INTERPRETED:
        return
    with rehearsing(capability), torch.device("cpu"):
        for size in (2, ranking.MAX_BOXES_COUNTED + 1):
            labels = torch.zeros(size, dtype=torch.int64)
            for dtype, given in ((torch.float32, None), (torch.float32, labels), (torch.float16, None)):
                boxes = torch.zeros(size, 4, dtype=dtype)
                table = rank_all(boxes, boxes[:, 0], given, False, EVERY_KEY)
                suppress(table, OverlapThreshold(IOU, 0.5), size, labels)


def _kept(
    table: BoxTable, test: OverlapThreshold, limit: int, claims: torch.Tensor | None = None
) -> torch.Tensor:
    device = table.words.get_device()
    if table.segments == 1:
        kept, count = scratch(table.words, limit), mailbox(device)
        suppress(table, test, limit, kept, count.address, claims)
    else:
        suppress(table, test, limit, sources := scratch(table.words, table.columns), 0, claims)
        kept, count = scratch(table.words, limit), mailbox(device)
        merge_kept(table, sources, limit, kept, count.address)
    return kept.resize_(count.collect(device))  # shrinking copies nothing
