"""Pairwise intersection over union."""

import math

import numpy as np

from samebits.ops.operands import NARROW_FLOATS, Array, backend_for, deliver, receive_boxes
from samebits.subnormals import keeps_subnormals

FORMATS = ("xyxy", "xywh", "cxcywh")
MAX_PAIRS = 2**35


@keeps_subnormals
def box_iou(boxes1: Array, boxes2: Array, fmt: str = "xyxy") -> Array:
    """The IoU of every box of `boxes1` with every box of `boxes2`.

    Empty, inverted and NaN boxes give +0, where torchvision can give NaN or -0. For other finite float32
    and float64 input the result is that of `torchvision.ops.box_iou` on the CPU, on every device.

    Args:
        boxes1: (..., N, 4), of any float or integer type.
        boxes2: (..., M, 4), on the same device. Leading dimensions broadcast. The arithmetic is float32
            if both are float16, bfloat16 or float32, else float64.
        fmt: "xyxy" (two corners), "xywh" (corner and size) or "cxcywh" (centre and size).

    Returns:
        (..., N, M), float64 if either input is, else float32, on the device of the input: a tensor if
        either input is one, else a NumPy array. It has no gradient: a backward pass through it raises.

    >>> box_iou([[0, 0, 4, 4]], [[0, 0, 4, 2], [4, 4, 8, 8]])
    array([[0.5, 0. ]], dtype=float32)
    """
    first = receive_boxes("boxes1", boxes1, batched=True)
    second = receive_boxes("boxes2", boxes2, batched=True)
    if not isinstance(fmt, str) or fmt not in FORMATS:
        raise ValueError(f"fmt must be 'xyxy', 'xywh' or 'cxcywh', got {fmt!r}")
    shape = _result_shape(tuple(first.data.shape), tuple(second.data.shape))
    wide = first.dtype not in NARROW_FLOATS or second.dtype not in NARROW_FLOATS
    wide_result = "float64" in (first.dtype, second.dtype)
    operands = first, second
    backend = backend_for(operands)
    result = deliver(backend.box_iou(first.data, second.data, fmt, shape, wide, wide_result), operands)
    if getattr(boxes1, "requires_grad", False) or getattr(boxes2, "requires_grad", False):
        from samebits.ops.autograd import RefuseGradient

        return RefuseGradient.apply("box_iou", [result], boxes1, boxes2)
    return result


def _result_shape(shape1: tuple[int, ...], shape2: tuple[int, ...]) -> tuple[int, ...]:
    batch = shape1[:-2]
    if batch != shape2[:-2]:
        try:
            batch = np.broadcast_shapes(batch, shape2[:-2])
        except ValueError:
            raise ValueError(
                f"the leading dimensions of boxes1 and boxes2 must broadcast, got {shape1} and {shape2}"
            ) from None
    shape = (*batch, shape1[-2], shape2[-2])
    if math.prod(shape) > MAX_PAIRS:
        raise ValueError(f"boxes1 and boxes2 must make at most {MAX_PAIRS:,} pairs, got a result of {shape}")
    return shape
