"""`nms` and `batched_nms` on the CPU."""

import numpy as np

from samebits.cpu import ranking
from samebits.cpu.jit import kernel, plain
from samebits.cpu.suppression import suppress
from samebits.ops.options import KeyRange


def nms(
    boxes: np.ndarray,
    scores: np.ndarray,
    labels: np.ndarray | None,
    wide: bool,
    threshold: float,
    passing: KeyRange,
    limit: int,
) -> np.ndarray:
    boxes = plain(boxes, np.float64 if wide else np.float32)
    keys = ranking.sort_keys(scores)
    label_keys = None if labels is None else ranking.sort_keys(labels)
    # A box's fate depends only on better boxes, so a limit is met from the best few where possible.
    top = 4 * limit + 256
    while True:
        if 2 * top > len(keys):
            top = len(keys)
        ranked = ranking.rank(keys, passing, top)
        kept = _survivors(boxes, ranked, label_keys, threshold, limit)
        if len(kept) == limit or len(ranked) < top or top == len(keys):
            return kept
        top *= 6


def _survivors(
    boxes: np.ndarray, ranked: np.ndarray, label_keys: np.ndarray | None, threshold: float, limit: int
) -> np.ndarray:
    if label_keys is None:
        kept, counts = suppress(boxes, ranked, np.array((0, len(ranked))), threshold, limit)
        return kept[: counts[0]].copy()
    members, bounds = ranking.group(ranked, label_keys)
    kept, counts = suppress(boxes, members, bounds, threshold, limit)
    total = _merge(kept, bounds, counts, np.zeros(len(boxes), np.uint8), ranked)
    return ranked[: min(total, limit)].copy()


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
