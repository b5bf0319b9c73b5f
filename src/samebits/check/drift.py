"""Why NMS keeps different boxes from two slightly different outputs of one network."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

import samebits
from samebits.check.overlaps import pair_iou, touching_pairs
from samebits.reference.box_iou import computing_type
from samebits.reference.nms import ranked_rows


class Output:
    """One side's detections before NMS, and what NMS makes of them."""

    def __init__(
        self,
        boxes: np.ndarray,
        scores: np.ndarray,
        groups: np.ndarray,
        iou: float,
        score_threshold: float | None,
    ) -> None:
        self.boxes, self.scores, self.groups = boxes, scores, groups
        self.iou, self.score_threshold = iou, score_threshold
        self.kept = samebits.batched_nms(boxes, scores, groups, iou, score_threshold=score_threshold)

    @cached_property
    def ranks(self) -> np.ndarray:
        """-1 for a score that does not pass."""
        ranks, rows = np.full(len(self.scores), -1), ranked_rows(self.scores, self.score_threshold)
        ranks[rows] = np.arange(len(rows))
        return ranks

    def suppressors(self, rows: np.ndarray) -> np.ndarray:
        """The best kept box that suppresses each of these rows, which passed and were not kept."""
        best = np.full(len(self.scores), len(self.kept))
        places = np.zeros(len(self.scores), np.int64)
        places[self.kept] = np.arange(len(self.kept))
        for first, second in touching_pairs(self.boxes, self.groups, self.kept, rows):
            over = pair_iou(self.boxes, first, second) > self.iou
            np.minimum.at(best, second[over], places[first[over]])
        return self.kept[best[rows]]


class Change(NamedTuple):
    row: int
    kept_in: str
    cause: str
    message: str
    evidence: dict[str, Any]


@np.errstate(all="ignore")
def changes(a: Output, b: Output) -> list[Change]:
    """One for each row that only one side keeps: a change that follows from another comes after that one."""
    found = [*_kept_only_in("A", a, "B", b), *_kept_only_in("B", b, "A", a)]
    ranks = np.where(a.ranks < 0, b.ranks, a.ranks)
    found.sort(key=lambda change: (change.cause == "follows", ranks[change.row]))
    return found


def _kept_only_in(name: str, keeper: Output, other_name: str, dropper: Output) -> list[Change]:
    outputs = dict(sorted({name: keeper, other_name: dropper}.items()))

    def both(values: Any) -> dict[str, Any]:
        return {side: values(output) for side, output in outputs.items()}

    def spelt(values: dict[str, Any]) -> str:
        return " and ".join(f"{value!s} in {side}" for side, value in values.items())

    rows = np.setdiff1d(keeper.kept, dropper.kept)
    found = []
    for row in rows[dropper.ranks[rows] < 0].tolist():
        scores = both(lambda output, row=row: output.scores[row])
        message = f"its score crossed {keeper.score_threshold}: it is {spelt(scores)}"
        found.append(Change(row, name, "score-crossed", message, {"scores": scores}))

    rows = rows[dropper.ranks[rows] >= 0]
    rivals = dropper.suppressors(rows)
    overlaps = both(lambda output: pair_iou(output.boxes, rivals, rows))
    for place, (row, rival) in enumerate(zip(rows.tolist(), rivals.tolist(), strict=True)):
        ious = {side: values[place].item() for side, values in overlaps.items()}
        evidence: dict[str, Any] = {"other_row": rival, "ious": ious}
        if keeper.ranks[rival] < 0:
            cause = "follows"
        elif keeper.groups[rival] != keeper.groups[row]:
            cause, message = (
                "label-changed",
                f"it has the label of row {rival}, which suppresses it, only in {other_name}",
            )
        elif not ious[name] > keeper.iou:
            shown = {side: computing_type(outputs[side].boxes)(value) for side, value in ious.items()}
            cause, message = (
                "iou-crossed",
                f"its IoU with row {rival} crossed {keeper.iou}: it is {spelt(shown)}",
            )
        elif keeper.ranks[row] < keeper.ranks[rival]:
            own, its = (both(lambda output, each=each: output.scores[each]) for each in (row, rival))
            cause, evidence = "rank-swapped", evidence | {"scores": own, "other_scores": its}
            message = (
                f"it swapped rank with row {rival}: its score is {spelt(own)}, and that row's is {spelt(its)}"
            )
        else:  # the rival ranks first on both sides, so this cannot go in a circle
            cause = "follows"
        if cause == "follows":
            message = (
                f"it follows from row {rival}, which only {other_name} keeps, and which suppresses it there"
            )
        found.append(Change(row, name, cause, message, evidence))
    return found
