"""Finds the detections in a result."""

import re
from collections import defaultdict
from typing import NamedTuple

import numpy as np

from samebits.check.matching import Rows
from samebits.check.variants import Outputs

_LAST_PART = re.compile(r"(\[[^][]*\]|\.\w+)$")
_SCORES, _LABELS = re.compile("score|conf|logit|prob", re.I), re.compile("label|class|cls|categor", re.I)


class Table(NamedTuple):
    """The names of arrays that have a row for each detection, perhaps after an axis of images."""

    columns: list[str]
    boxes: str
    scores: str | None  # None where a box's row goes on with its score, and perhaps its label
    labels: str | None = None

    def shape(self, outputs: Outputs) -> tuple[int, ...]:
        return outputs[self.boxes].values.shape[:-1]

    @np.errstate(all="ignore")
    def rows(self, outputs: Outputs) -> Rows:
        shape, values = self.shape(outputs), outputs[self.boxes].values
        values = values.reshape(-1, values.shape[-1]).astype(np.float64)
        boxes, labels = values[:, :4], values[:, 5] if values.shape[1] > 5 else np.zeros(len(values))
        scores = values[:, 4] if self.scores is None else outputs[self.scores].values
        if scores.ndim > len(shape):  # one for each class
            scores, labels = scores.max(-1), scores.argmax(-1)
            if "pred_boxes" in self.boxes:  # in transformers, centres and sizes
                boxes = np.hstack([boxes[:, :2] - boxes[:, 2:] / 2, boxes[:, :2] + boxes[:, 2:] / 2])
        labels = labels if self.labels is None else outputs[self.labels].values
        return Rows(boxes, scores.ravel(), labels.ravel(), np.arange(len(values)) // max(shape[-1], 1))


def tables(outputs: Outputs) -> list[Table]:
    """Boxes with scores beside them, or ranked rows of a box, a score and perhaps a label."""
    siblings = defaultdict(list)
    for name in outputs:
        siblings[_LAST_PART.sub("", name)].append(name)
    found = []
    for names in siblings.values():
        wide = [name for name in names if outputs[name].is_float and outputs[name].values.ndim in (2, 3)]
        boxes = [name for name in wide if outputs[name].values.shape[-1] == 4]
        boxes.sort(key=lambda name: ("box" not in _own(name), "pred_box" not in _own(name)))
        found += [table for name in boxes[:1] if (table := _beside(name, names, outputs))]
        found += [Table([name], name, None) for name in wide if _is_packed(outputs[name].values)]
    return [
        table
        for table in found
        if table.scores or not any(table.boxes in other.columns for other in found if other.scores)
    ]


def _own(name: str) -> str:
    return name[len(_LAST_PART.sub("", name)) :]


def _beside(boxes: str, names: list[str], outputs: Outputs) -> Table | None:
    shape = outputs[boxes].values.shape[:-1]
    columns = [name for name in names if outputs[name].values.shape[: len(shape)] == shape]
    plain = [name for name in columns if outputs[name].values.shape == shape]
    tabled = [name for name in columns if outputs[name].values.ndim == len(shape) + 1 and name != boxes]
    scores = [name for name in plain + tabled if _SCORES.search(_own(name))]
    scores += [name for name in plain if outputs[name].is_float]
    labels = [name for name in plain if _LABELS.search(_own(name)) and name not in scores[:1]]
    labels += [name for name in plain if not outputs[name].is_float]
    return Table(columns, boxes, scores[0], next(iter(labels), None)) if scores else None


def _is_packed(values: np.ndarray) -> bool:
    return values.shape[-1] in (5, 6) and bool((values[..., 1:, 4] <= values[..., :-1, 4]).all())
