"""What the heads' adapters share: their results hold boxes, and not indices."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from samebits.core import floats
from samebits.core.arrays import FLOATS
from samebits.ops.nms.adapter import UnreadableError, score_levels
from samebits.ops.nms.validity import Selection


class Head:
    """Candidates that each variant computes for itself, so that its own are only near these."""

    def __init__(
        self,
        dtypes: Mapping[str, str],
        boxes: np.ndarray,
        scores: np.ndarray,
        exact_boxes: bool = False,
        exact_scores: bool = True,
    ) -> None:
        self._boxes, self._scores = boxes, scores
        self._dtype = min((FLOATS & {*dtypes.values()}) | {"float32"}, key=floats.precision)
        error = floats.roundoff(self._dtype) * (2 if floats.is_16_bit(self._dtype) else 16)
        self.blur = 0.0 if exact_boxes else error * floats.largest_finite(boxes)
        self.score_blur = np.nan_to_num(np.abs(scores) * (0 if exact_scores else error), posinf=0)
        self._levels = score_levels(scores, self.score_blur)

    def selection(
        self,
        labels: np.ndarray,
        threshold: Any,
        metric: str,
        allowed: np.ndarray,
        required: np.ndarray,
        top_k: int | None,
        limit: int | None,
    ) -> Selection:
        if top_k is not None:
            sure, possible = np.sort(self._levels[required]), np.sort(self._levels[allowed])
            allowed = allowed & (sure.searchsorted(self._levels) < top_k)
            required = required & (possible.searchsorted(self._levels, "right") <= top_k)
        test = float(threshold), metric
        return Selection(
            self._boxes,
            self._dtype,
            self._scores,
            labels,
            *test,
            self._levels,
            allowed,
            required,
            limit,
            labels,
            self.blur,
        )

    def rows(self, found: Any) -> np.ndarray:
        """The candidate of each (box, score, mask of those it can be). Of equal ones, the best left."""
        free = np.ones(len(self._scores), bool)
        rows: list[int] = []
        for box, score, possible in found:
            near = np.flatnonzero(possible & free)
            if score is not None:
                near = near[_near(self._scores[near], score, self.score_blur[near])]
            near = near[_near(self._boxes[near], box, self.blur).all(1)]
            if not near.size:
                raise UnreadableError(
                    f"returns in row {len(rows)} a box or score that is no candidate's, or one twice"
                )
            rows.append(near[self._levels[near].argmin()])
            free[rows[-1]] = False
        return np.array(rows, np.int64)


def _near(values: np.ndarray, found: Any, blur: Any) -> np.ndarray:
    return (np.abs(values - found) <= blur) | (values == found) | (np.isnan(values) & np.isnan(found))
