"""What the checker knows of each operator's arguments. Their names and defaults are those of our function."""

import inspect
from typing import Any, NamedTuple

import samebits


class Operator(NamedTuple):
    name: str
    # Each dict names axes that count the same things, and so shrink together. Every array argument appears.
    axes: tuple[dict[str, int], ...]
    # For an operator that runs NMS: the arguments with the IoU threshold and the scores.
    threshold: str = ""
    scores: str = ""

    @property
    def function(self) -> Any:
        return getattr(samebits, self.name)

    @property
    def signature(self) -> inspect.Signature:
        return inspect.signature(self.function)

    def takes_array(self, argument: str) -> bool:
        return any(argument in group for group in self.axes)


_MAPS = "cls_prob", "bbox_pred"
_ALL = [
    Operator("nms", ({"boxes": 0, "scores": 0},), "iou_threshold", "scores"),
    Operator("batched_nms", ({"boxes": 0, "scores": 0, "idxs": 0},), "iou_threshold", "scores"),
    Operator("box_iou", ({"boxes1": -2}, {"boxes2": -2})),
    Operator("roi_align", ({"boxes": 0}, {"input": 1})),
    Operator("roi_align_backward", ({"grad": 0, "boxes": 0},)),
    Operator("multiscale_roi_align", ({"boxes": 0}, {"features": 1})),
    Operator("decode_boxes", ({"deltas": -2, "anchors": -2},)),
    Operator("detect", ({"boxes": 0, "scores": 0}, {"boxes": 1, "scores": 1}), "iou_threshold", "scores"),
    Operator("multibox_prior", ({"data": 2}, {"data": 3})),
    Operator(
        "multibox_detection",
        ({"cls_prob": 0, "loc_pred": 0}, {"cls_prob": 2, "loc_pred": 1, "anchor": 1}),
        "nms_threshold",
        "cls_prob",
    ),
    Operator(
        "proposal",
        (dict.fromkeys((*_MAPS, "im_info"), 0), dict.fromkeys(_MAPS, 2), dict.fromkeys(_MAPS, 3)),
        "threshold",
        "cls_prob",
    ),
    Operator("reduce", ({"src": 0}, {"src": 1}, {"src": 2})),
]
OPERATORS = {operator.name: operator for operator in _ALL}
