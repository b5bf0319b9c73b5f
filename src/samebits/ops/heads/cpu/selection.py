"""Top-k and NMS for one image of a head, inside a kernel."""

import numpy as np

from samebits.ops.heads.params import SelectionParams
from samebits.ops.nms.cpu.engine import engine_for, suppress
from samebits.runtime.cpu.jit import helper, kernel
from samebits.runtime.cpu.radix import ROW_BITS, ROW_MASK, rank_rows, sorted_words

Rules = tuple[int, int, np.ndarray]
"""The bits of a label, or 0 to ignore labels; the limit; and the engine."""


def rules_of(selection: SelectionParams, classes: int, float64: bool) -> Rules:
    label_bits = (classes - 1).bit_length() if selection.labelled else 0
    return label_bits, selection.limit, engine_for(float64, selection.fmt, selection.test)


@helper
def select(
    boxes: np.ndarray,
    scores: np.ndarray,
    labels: np.ndarray,
    passing: tuple[int, ...],
    top_k: int,
    rules: Rules,
) -> np.ndarray:
    """The kept rows, best first. As in `nms`, a limit is met from the best few where possible."""
    most, limit = min(top_k, len(scores)), rules[1]
    top = 4 * limit + 256
    while True:
        if 2 * top > most:
            top = most
        ranked = rank_rows(scores, passing[0], passing[1], top)
        kept = survivors(boxes, labels, ranked, *rules)
        if top == most or len(kept) == limit or len(ranked) < top:
            return kept
        top *= 6


@kernel
def survivors(
    boxes: np.ndarray,
    labels: np.ndarray,
    ranked: np.ndarray,
    label_bits: int,
    limit: int,
    engine: np.ndarray,
) -> np.ndarray:
    """The `ranked` rows that NMS keeps, in order. The other arguments are the `Rules`."""
    members = np.empty(len(ranked), np.int64)
    for place, row in enumerate(ranked):
        members[place] = np.int64(labels[row]) << ROW_BITS | row if label_bits else row
    if label_bits:
        members = sorted_words(members, label_bits)

    is_kept, start, count = np.zeros(len(boxes) if label_bits else 0, np.uint8), 0, 0
    while start < len(members):
        label, stop = members[start] >> ROW_BITS, start if label_bits else len(members)
        while stop < len(members) and members[stop] >> ROW_BITS == label:
            members[stop] &= ROW_MASK
            stop += 1
        own = members[start:stop]
        count = suppress(engine, boxes, own, limit)
        if not label_bits:
            return members[:count]
        for row in own[:count]:
            is_kept[row] = 1
        start = stop
    count = 0
    for row in ranked:
        members[count] = row
        count += is_kept[row]
    return members[: min(count, limit)]
