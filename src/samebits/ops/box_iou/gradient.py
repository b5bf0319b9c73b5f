"""The gradient of `box_iou`."""

from typing import Any

from samebits.core.gradient import Gradient, no_second_derivative


def _by_boxes(ops: Any, wanted: Any, grad: Any, /, boxes1: Any, boxes2: Any, fmt: str) -> tuple[Any, Any]:
    return (
        ops.box_iou_backward(grad, boxes1, boxes2, fmt) if wanted[0] else None,
        ops.box_iou_backward(grad.mT, boxes2, boxes1, fmt) if wanted[1] else None,
    )


BOX_IOU = Gradient(("boxes1", "boxes2"), _by_boxes)
BOX_IOU_BACKWARD = Gradient(("grad", "boxes1", "boxes2"), no_second_derivative)
