"""The plain loop, for negative scores. A decay raises those, so no order is known ahead."""

import numpy as np

from samebits.formulas import iou
from samebits.ops.nms.cpu.neighbours import box_of
from samebits.ops.soft_nms import formulas
from samebits.ops.soft_nms.params import SoftParams
from samebits.runtime.cpu import simd
from samebits.runtime.cpu.formulas import compiled
from samebits.runtime.cpu.jit import kernel
from samebits.runtime.cpu.keys import key_of

PAIRS_AT_ONCE = 2**24  # between which Ctrl-C is heard

_iou, _gaussian_factor, _linear_factor, _decayed = map(
    compiled, (iou.iou, formulas.gaussian_factor, formulas.linear_factor, formulas.decayed)
)


def pick_in_turn(
    boxes: np.ndarray, scores: np.ndarray, kinds: np.ndarray, rows: np.ndarray, params: SoftParams, limit: int
) -> tuple[np.ndarray, np.ndarray]:
    """Of the `rows` that pass, which they then do to the end. Boxes of one label are of one of `kinds`."""
    current, count, step = scores.copy(), min(limit, len(rows)), PAIRS_AT_ONCE // len(scores) + 1
    for done in range(0, count, step):
        _pick(boxes, current, kinds, rows[done:], min(step, count - done), params.threshold, params.sigma)
    return rows[:count].copy(), current[rows[:count]]


@kernel
def _pick(
    boxes: np.ndarray,
    scores: np.ndarray,
    kinds: np.ndarray,
    rows: np.ndarray,
    count: int,
    threshold: float,
    sigma: float,
) -> None:
    """Move `count` picks to the front of `rows`."""
    for done in range(count):
        best, order = done, (key_of(scores[rows[done]]), rows[done])
        for place in range(done + 1, len(rows)):
            if (key_of(scores[rows[place]]), rows[place]) < order:
                best, order = place, (key_of(scores[rows[place]]), rows[place])
        pick = rows[best]
        rows[best], rows[done], scores[pick] = rows[done], pick, simd.one_nan(scores[pick])
        box = box_of(boxes, pick)
        for row in rows[done + 1 :]:
            overlap = _iou(box, box_of(boxes, row))
            if overlap > threshold and kinds[row] == kinds[pick]:
                factor = _gaussian_factor(overlap, sigma) if sigma > 0 else _linear_factor(overlap)
                scores[row] = _decayed(scores[row], simd.convert(factor, scores[row]))
