"""Reads a call to an operator that runs NMS as a `Selection` per image, and a result as rows of those."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from samebits.check import floats
from samebits.check.calls import Call
from samebits.check.causes.selection import Selection, arithmetic_type
from samebits.check.sides import Outputs
from samebits.reference.box_iou import computing_type
from samebits.reference.detect import candidates as detect_candidates
from samebits.reference.multibox import candidates as multibox_candidates
from samebits.reference.proposal import candidates as proposal_candidates


class UnreadableError(Exception):
    """The result is no choice among the candidates at all. The text goes after the side's name."""


class Answer(NamedTuple):
    kept: np.ndarray
    listed: np.ndarray  # in the result's order. Only MXNet's SSD head lists suppressed rows too


class Image(NamedTuple):
    selection: Selection
    read: Callable[[Outputs], Answer]


def images_of(call: Call) -> list[Image]:
    """Empty for a call that runs no NMS."""
    reader = _READERS.get(call.operator.name) if call.operator else None
    return reader(call, **call.plain()) if reader else []


def _nms(
    call: Call, boxes: Any, scores: Any, iou_threshold: Any, idxs: Any = None, **options: Any
) -> list[Image]:
    selection = Selection(
        boxes.reshape(-1, 4),
        arithmetic_type(call.arrays["boxes"].dtype),
        scores,
        np.zeros(len(scores), int) if idxs is None else np.unique(idxs, return_inverse=True)[1],
        float(iou_threshold),
        options["metric"],
        _levels(scores),
        passing := _passing(scores, options["score_threshold"]),
        passing,
        None if options["max_output"] is None else int(options["max_output"]),
        idxs,
    )

    def read(outputs: Outputs) -> Answer:
        (values,) = _arrays(outputs, [None])
        kept = values.astype(np.int64).ravel()
        if (kept != values.ravel()).any():
            raise UnreadableError("returns numbers that are not indices")
        return Answer(kept, kept)

    return [Image(selection, read)]


def _detect(call: Call, boxes: Any, scores: Any, max_detections: int, **options: Any) -> list[Image]:
    sizes = options["image_size"]
    shape = len(scores), int(max_detections)

    def image(number: int) -> Image:
        size = None if sizes is None else np.broadcast_to(sizes, (len(scores), 2))[number]
        corners, values, classes, anchors = detect_candidates(
            boxes[number], scores[number], options["fmt"], options["sigmoid"], options["multi_label"], size
        )
        exact_boxes = options["fmt"] == "xyxy" and size is None
        head = _Head(call, corners, values, exact_boxes=exact_boxes, exact_scores=not options["sigmoid"])
        passing = [_passing(values + sign * head.score_blur, options["score_threshold"]) for sign in (1, -1)]
        if options["min_size"] is not None:
            sides = (corners[:, 2:] - corners[:, :2]).min(1)
            for mask, sign in zip(passing, (1, -1), strict=True):
                mask &= sides + sign * head.blur >= corners.dtype.type(options["min_size"])
        labels = classes * (not options["class_agnostic"])
        test, cuts = (options["iou_threshold"], options["metric"]), (options["pre_nms_top_k"], shape[1])
        selection = head.selection(labels, *test, passing[0], passing[1], *cuts)

        def read(outputs: Outputs) -> Answer:
            *columns, counts = _arrays(outputs, [(*shape, 4), shape, shape, shape, shape[:1]])
            count = int(counts[number])
            padded = (
                column[number, count:] == fill for column, fill in zip(columns, (0, 0, -1, -1), strict=True)
            )
            if not 0 <= count <= shape[1] or not all(each.all() for each in padded):
                raise UnreadableError(f"counts {count} detections, but the rows after those are not padding")
            found = zip(*(column[number, :count] for column in columns), strict=True)
            kept = head.rows(
                (box, score, (classes == label) & (anchors == anchor)) for box, score, label, anchor in found
            )
            return Answer(kept, kept)

        return Image(selection, read)

    return [image(number) for number in range(len(scores) if scores.size else 0)]


def _multibox(call: Call, cls_prob: Any, loc_pred: Any, anchor: Any, **options: Any) -> list[Image]:
    def image(number: int) -> Image:
        rows = multibox_candidates(
            cls_prob[number],
            loc_pred[number],
            anchor[0],
            options["clip"],
            options["threshold"],
            options["variances"],
        )
        head, every = _Head(call, rows[:, 2:], rows[:, 1]), np.ones(len(rows), bool)
        labels = rows[:, 0].astype(int) * (not options["force_suppress"])
        top_k = options["nms_topk"] if options["nms_topk"] > 0 else None
        selection = head.selection(labels, options["nms_threshold"], "iou", every, every, top_k, None)

        def read(outputs: Outputs) -> Answer:
            found = _arrays(outputs, [(len(cls_prob), anchor.shape[1], 6)])[0][number]
            count = min(len(rows), top_k or len(rows))
            if (found[count:] != -1).any():
                raise UnreadableError(f"has other values than -1 after its first {count:,} rows")
            listed = head.rows(
                (row[2:], row[1], (rows[:, 0] == row[0]) | (row[0] == -1)) for row in found[:count]
            )
            return Answer(listed[found[:count, 0] != -1], listed)

        return Image(selection, read)

    return [image(number) for number in range(len(cls_prob) if 0 < options["nms_threshold"] <= 1 else 0)]


def _proposal(call: Call, cls_prob: Any, bbox_pred: Any, im_info: Any, **options: Any) -> list[Image]:
    slots = int(options["rpn_post_nms_top_n"])
    shapes = [(len(cls_prob) * slots, 5), (len(cls_prob) * slots, 1)][: 1 + bool(options["output_score"])]
    coding = [options[name] for name in ("rpn_min_size", "scales", "ratios", "feature_stride", "iou_loss")]
    one_more = np.array([0, 0, 1, 1])  # this head counts both ends of a side

    def image(number: int) -> Image:
        corners, values = proposal_candidates(cls_prob[number], bbox_pred[number], im_info[number], *coding)
        head, every = _Head(call, corners + one_more, values), np.ones(len(values), bool)
        top_k = options["rpn_pre_nms_top_n"] if options["rpn_pre_nms_top_n"] > 0 else None
        selection = head.selection(
            np.zeros(len(values), int), options["threshold"], "iou", every, every, top_k, slots
        )

        def read(outputs: Outputs) -> Answer:
            found = np.hstack(_arrays(outputs, shapes))[number * slots : (number + 1) * slots]
            bits = found.view(f"u{found.itemsize}")
            count = 1 + int(np.append((bits[1:] == bits[0]).all(1), True).argmax())
            if (bits != bits[np.arange(slots) % count]).any() or (found[:, 0] != number).any():
                raise UnreadableError("does not fill the image's rows with its kept boxes, over and over")
            kept = head.rows(
                (row[1:5] + one_more, row[5] if len(row) > 5 else None, every) for row in found[:count]
            )
            return Answer(kept, kept)

        return Image(selection, read)

    return [image(number) for number in range(len(cls_prob) if slots else 0)]


class _Head:
    """Candidates that each side computes for itself, so that its own are only near these."""

    def __init__(
        self,
        call: Call,
        boxes: np.ndarray,
        scores: np.ndarray,
        exact_boxes: bool = False,
        exact_scores: bool = True,
    ) -> None:
        self._boxes, self._scores = boxes, scores
        self._dtype = min(call.float_types | {"float32"}, key=floats.precision)
        error = floats.roundoff(self._dtype) * (2 if floats.is_16_bit(self._dtype) else 16)
        self.blur = 0.0 if exact_boxes else error * floats.largest_finite(boxes)
        self.score_blur = np.nan_to_num(np.abs(scores) * (0 if exact_scores else error), posinf=0)
        self._levels = _levels(scores, self.score_blur)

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


def _arrays(outputs: Outputs, shapes: list[Any]) -> list[np.ndarray]:
    arrays = [held.values for name, held in outputs.items() if name.startswith("result")]
    if len(arrays) != len(shapes) or any(
        due not in (None, array.shape) for array, due in zip(arrays, shapes, strict=True)
    ):
        raise UnreadableError(
            f"returns arrays of the shapes {[array.shape for array in arrays]}, not the operator's"
        )
    return arrays


def _levels(scores: np.ndarray, blur: np.ndarray | None = None) -> np.ndarray:
    """Counts the distinct scores from the best, which is NaN. Those within `blur` of the next are one."""
    values, first, places = np.unique(scores, return_index=True, return_inverse=True)
    steps = np.ones(len(values), bool)
    if blur is not None:
        steps[1:] = ~(np.diff(values) <= blur[first[1:]])
    climbed = steps.cumsum()
    return climbed.max(initial=0) - climbed[places]


def _passing(scores: np.ndarray, threshold: Any) -> np.ndarray:
    if threshold is None:
        return np.ones(len(scores), bool)
    if scores.dtype.kind != "f":
        return np.array([score > threshold for score in scores.tolist()], bool)
    return scores > computing_type(scores)(threshold)


_READERS: dict[str, Callable[..., list[Image]]] = {
    "nms": _nms,
    "batched_nms": _nms,
    "detect": _detect,
    "multibox_detection": _multibox,
    "proposal": _proposal,
}
