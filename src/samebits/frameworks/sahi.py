"""SAHI's NMS and greedy merging as ours, with its own rules for ties and for the threshold."""

import functools
import importlib
import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from samebits.core.patching import Patch, Switches
from samebits.core.undoing import Undo
from samebits.frameworks.redirection import redirect
from samebits.ops.merge_boxes import merge_boxes
from samebits.ops.nms import batched_nms, nms

_METRICS = {"IOU": "iou", "IOS": "ios"}


def patch_sahi() -> Patch:
    """Make SAHI's `NMS` and `GREEDYNMM` find their boxes and groups with `nms` and `merge_boxes`.

    It holds for the whole process, until `.undo()` or the end of a `with`. Results are those of SAHI's NumPy
    back end, whichever is set. `NMM` and `LSNMS` stay SAHI's. [A release that samebits does not
    know](frameworks.md#known-releases) raises `RuntimeError`.

    >>> import numpy as np, samebits
    >>> from sahi.postprocess.combine import greedy_nmm
    >>> rows = np.float32([[0, 0, 6, 4, 0.6, 0], [2, 0, 9, 4, 0.9, 0], [20, 0, 24, 4, 0.7, 0]])
    >>> with samebits.patch_sahi():
    ...     greedy_nmm(rows, "IOS", 0.5)
    {1: [0], 2: []}
    """
    return _SWITCHES.thrown()


def _throw(undo: Undo) -> None:
    combine = importlib.import_module("sahi.postprocess.combine")
    for name, digests, combination, by_category in (
        ("nms", "d2aa06f2", _kept, False),
        ("batched_nms", "427bc4f9", _kept, True),
        ("greedy_nmm", "510e30cf", _groups, False),
        ("batched_greedy_nmm", "172087db 8e14ecdf", _groups, True),
    ):
        redirect(undo, combine, name, digests, functools.partial(_combined, combination, by_category))


_SWITCHES = Switches(_throw)


def _combined(
    combination: Callable[..., Any],
    by_category: bool,
    original: Callable[..., Any],
    predictions: np.ndarray,
    match_metric: str,
    match_threshold: float,
) -> Any:
    """A row of `predictions` has corners, a score and a category."""
    if match_metric not in _METRICS:
        raise ValueError(f"match_metric must be 'IOU' or 'IOS', got {match_metric!r}")
    if not len(predictions) or match_threshold <= 0:  # then even boxes that lie apart match
        return original(predictions, match_metric, match_threshold)
    order = _ranked(predictions, by_category)
    rows = predictions.take(order, 0)
    # SAHI matches at the threshold too, which is above the number just before it.
    number = np.float32 if rows.dtype == np.float32 else np.float64
    below = float(np.nextafter(number(match_threshold), number(0)))
    labels = rows[:, 5].astype(np.int64) if by_category else None
    all_tied = np.zeros(len(rows), np.float32)  # so the order stays
    return combination(order, rows[:, :4], all_tied, labels, below, _METRICS[match_metric])


def _ranked(predictions: np.ndarray, by_category: bool) -> np.ndarray:
    """Best first. SAHI breaks ties by the category and the corners, and only then by the index."""
    order = np.argsort(-predictions[:, 4])
    scores = predictions[order, 4]
    is_tied = np.zeros(len(order) + 1, bool)
    is_tied[1:-1] = ~(scores[:-1] > scores[1:])
    places = np.flatnonzero(is_tied[:-1] | is_tied[1:])
    if len(places):  # sorting all rows by every key would take longer than NMS
        tied = order[places]
        x1, y1, x2, y2, score, *category = predictions[tied, : 5 + by_category].T
        order[places] = tied[np.lexsort((tied, y2, x2, y1, x1, *category, -score))]
    return order


def _kept(
    order: np.ndarray, boxes: np.ndarray, scores: np.ndarray, labels: Any, threshold: float, metric: str
) -> list[int]:
    if labels is None:
        return order[nms(boxes, scores, threshold, metric=metric)].tolist()
    return order[batched_nms(boxes, scores, labels, threshold, metric=metric)].tolist()


def _groups(
    order: np.ndarray, boxes: np.ndarray, scores: np.ndarray, labels: Any, threshold: float, metric: str
) -> dict[int, list[int]]:
    """The other members of each kept box, best first. Kept boxes go by category, and then best first."""
    _, _, kept, groups = merge_boxes(boxes, scores, threshold, labels=labels, metric=metric)
    members = order[np.argsort(groups, kind="stable")].tolist()
    spans = list(itertools.pairwise([0, *np.bincount(groups).cumsum().tolist()]))
    if labels is not None:
        spans = [spans[group] for group in np.argsort(labels[kept], kind="stable").tolist()]
    return {members[start]: members[start + 1 : stop] for start, stop in spans}
