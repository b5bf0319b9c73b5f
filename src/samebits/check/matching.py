"""Pairs the detections of two results, whatever their order: the nearest first."""

from typing import NamedTuple

import numpy as np

from samebits.core import floats
from samebits.ops.nms.overlaps import pair_iou, touching_pairs

MAX_CANDIDATES = 5_000_000  # pairs that are weighed at one reach

# Shares of a box's size, and of the top score.
_CLOSE = 2.0**-20, 2.0**-16, 2.0**-12, 2.0**-8, 2.0**-6, 2.0**-4
_LOOSE = 2.0**-3, 2.0**-2
_BENEFIT_OF_PLACE = 4  # how much farther a row may be from the one with its own number


class Rows(NamedTuple):
    boxes: np.ndarray  # corners
    scores: np.ndarray
    labels: np.ndarray  # of any type that both sides share
    images: np.ndarray  # likewise


@np.errstate(all="ignore")
def partners(a: Rows, b: Rows) -> np.ndarray:
    """For each row of `a` its row of `b`, or -1. Only a close box may have another label."""
    matching = _Matching(a, b)
    matching.pair_equal_rows()
    for groups in matching.labels, matching.images:
        for reach in _CLOSE:
            matching.pair_within(reach, groups, scores_count=reach < _CLOSE[-1])
    for reach in _LOOSE:
        matching.pair_within(reach, matching.labels, scores_count=False)
    matching.pair_leftovers_in_place()
    found = matching.partner[: len(a.boxes)]
    return np.where(found < 0, -1, found - len(a.boxes))


def numbered(*columns: np.ndarray) -> np.ndarray:
    """Counts the distinct values of columns that are laid end to end."""
    return np.unique(np.concatenate(columns), return_inverse=True)[1]


class _Matching:
    """The rows of `b` are numbered after those of `a`."""

    def __init__(self, a: Rows, b: Rows) -> None:
        self._count = len(a.boxes)
        self._boxes = np.vstack([a.boxes, b.boxes]).astype(np.float64)
        scores = np.concatenate([a.scores, b.scores]).astype(np.float64)
        self._scores = scores / (floats.largest_finite(scores) or 1)
        least_size = floats.largest_finite(self._boxes) / 64 or 1  # rounding goes by the coordinates
        self._sizes = np.maximum(np.abs(self._boxes[:, 2:] - self._boxes[:, :2]).max(1), least_size)
        self.images = numbered(a.images, b.images)
        self.labels = self.images * len(scores) + numbered(a.labels, b.labels)
        self.partner = np.full(len(scores), -1)

    def pair_equal_rows(self) -> None:
        """By sorting, since padding may repeat one row very often."""
        values = np.column_stack([self._boxes, self._scores, self.labels]).view("V48").ravel()
        first, second = self._in_place()
        is_equal = values[first] == values[second]
        self._pair(first[is_equal], second[is_equal])
        free = self._free()
        kinds = np.split(numbered(*(values[rows] for rows in free)), [len(free[0])])
        keys = [kind * len(values) + _occurrences(kind) for kind in kinds]
        _, one, other = np.intersect1d(keys[0], keys[1], True, True)
        self._pair(free[0][one], free[1][other])

    def pair_within(self, reach: float, groups: np.ndarray, scores_count: bool) -> None:
        first, second = self._in_place()
        if reach < _CLOSE[-2]:
            is_near = self._gaps(first, second).max(0, initial=0) <= _BENEFIT_OF_PLACE * reach
            is_near &= groups[first] == groups[second]
            self._pair(first[is_near], second[is_near])
        first, second = self._candidates(reach, groups)
        gaps = self._gaps(first, second)
        within = np.flatnonzero((gaps.max(0) if scores_count else gaps[0]) <= reach)
        order = within[np.lexsort((np.abs(second - self._count - first)[within], gaps.sum(0)[within]))]
        for one, other in zip(first[order].tolist(), second[order].tolist(), strict=True):
            if self.partner[one] < 0 and self.partner[other] < 0:
                self.partner[one], self.partner[other] = other, one

    def pair_leftovers_in_place(self) -> None:
        """Rows with one number and label belong together, unless their boxes do not even overlap."""
        first, second = self._in_place()
        is_finite = np.asarray(np.isfinite(self._boxes).all(1))
        are_apart = is_finite[first] & is_finite[second] & (pair_iou(self._boxes, first, second) == 0)
        belong = ~are_apart & (self.labels[first] == self.labels[second])
        self._pair(first[belong], second[belong])

    def _candidates(self, reach: float, groups: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        first, second = (rows[np.isfinite(self._boxes[rows]).all(1)] for rows in self._free())
        found, count = [(first[:0], second[:0])], 0
        if len(first) and len(second):
            centres, radii = (self._boxes[:, :2] + self._boxes[:, 2:]) / 2, self._sizes[:, None] * reach / 2
            for batch in touching_pairs(np.hstack([centres - radii, centres + radii]), groups, first, second):
                found.append(batch)
                if (count := count + len(batch[0])) > MAX_CANDIDATES:
                    raise ValueError(f"more than {MAX_CANDIDATES:,} pairs of rows are too alike to match")
        return np.concatenate([each[0] for each in found]), np.concatenate([each[1] for each in found])

    def _gaps(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Those of the boxes, and those of the scores."""
        shifts = np.abs(self._boxes[first] - self._boxes[second]).max(1)
        sizes = np.minimum(self._sizes[first], self._sizes[second])
        return np.stack([shifts / sizes, np.abs(self._scores[first] - self._scores[second])])

    def _free(self) -> list[np.ndarray]:
        rows = np.flatnonzero(self.partner < 0)
        return np.split(rows, [rows.searchsorted(self._count)])

    def _in_place(self) -> tuple[np.ndarray, np.ndarray]:
        first = np.arange(min(self._count, len(self.partner) - self._count))
        first = first[(self.partner[first] < 0) & (self.partner[first + self._count] < 0)]
        return first, first + self._count

    def _pair(self, first: np.ndarray, second: np.ndarray) -> None:
        self.partner[first], self.partner[second] = second, first


def _occurrences(values: np.ndarray) -> np.ndarray:
    """How often each has come before."""
    order = values.argsort(kind="stable")
    counts = np.empty_like(order)
    counts[order] = np.arange(len(order)) - values[order].searchsorted(values[order])
    return counts
