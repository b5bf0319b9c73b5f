"""`nms` and `batched_nms` on the CPU."""

import numpy as np

from samebits.cpu.jit import kernel, plain
from samebits.cpu.ranking import group, rank, sortable
from samebits.cpu.suppression import suppress, suppress_segments
from samebits.ops.options import KeyRange, KillTest


def nms(
    boxes: np.ndarray,
    scores: np.ndarray,
    labels: np.ndarray | None,
    wide: bool,
    test: KillTest,
    passing: KeyRange,
    limit: int,
) -> np.ndarray:
    boxes, scores, size = plain(boxes, np.float64 if wide else np.float32), sortable(scores), len(scores)
    # A box's fate depends only on better boxes, so a limit is met from the best few where possible.
    top = 4 * limit + 256
    while True:
        if 2 * top > size:
            top = size
        ranked = rank(scores, passing, top)
        if labels is None:
            count = suppress(boxes, ranked, test, limit)
        else:
            members, bounds = group(labels, ranked)
            counts = suppress_segments(boxes, members, bounds, test, limit)
            count = min(limit, _merge(members, bounds, counts, np.zeros(size, np.uint8), ranked))
        if top == size or count == limit or len(ranked) < top:
            return ranked[:count].copy()
        top *= 6


@kernel
def _merge(
    kept: np.ndarray, bounds: np.ndarray, counts: np.ndarray, is_kept: np.ndarray, ranked: np.ndarray
) -> int:
    """Move the rows that their segments kept to the front of `ranked`. Returns their number."""
    for segment in range(len(counts)):
        for place in range(bounds[segment], bounds[segment] + counts[segment]):
            is_kept[kept[place]] = 1
    total = 0
    for place in range(len(ranked)):
        row = ranked[place]
        ranked[total] = row
        total += is_kept[row]
    return total
