"""The gradient of `decode_boxes`."""

from typing import Any

from samebits.core.gradient import Gradient, no_second_derivative


def _by_deltas(ops: Any, _wanted: Any, grad: Any, /, **arguments: Any) -> tuple[Any]:
    return (ops.decode_boxes_backward(grad, **arguments),)


DECODE_BOXES = Gradient(("deltas",), _by_deltas)
DECODE_BOXES_BACKWARD = Gradient(("grad", "deltas", "anchors"), no_second_derivative)
