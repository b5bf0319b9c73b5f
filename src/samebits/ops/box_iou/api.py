"""Pairwise intersection over union."""

import functools
import math
import sys
from types import SimpleNamespace
from typing import Any

import numpy as np

from samebits.core.arrays import FLOATS, ArrayLike, ArrayT, Like
from samebits.core.operands import (
    Operand,
    check_shape,
    deliver,
    given,
    receive,
    receive_boxes,
    tracks_gradient,
)
from samebits.core.options import box_format
from samebits.ops.box_iou import gradient
from samebits.ops.box_iou.params import in_float64, result_shape
from samebits.runtime.backends import backends_of
from samebits.runtime.entry import differentiable, helper_operator, operator

backend_for = backends_of("samebits.ops.box_iou")


@operator
def box_iou(boxes1: Like[ArrayT], boxes2: ArrayLike, fmt: str = "xyxy") -> ArrayT:
    """The IoU of every box of `boxes1` with every box of `boxes2`.

    Empty, inverted and NaN boxes give +0, where torchvision can give NaN or -0. For other finite float32
    and float64 input the result is that of `torchvision.ops.box_iou` on the CPU, on every device.

    Args:
        boxes1: (..., N, 4), of any float or integer type.
        boxes2: (..., M, 4), on the same device. Leading dimensions broadcast. The arithmetic is float32
            if both are float16, bfloat16 or float32, else float64. There are at most 2^35 pairs in all.
        fmt: "xyxy" (two corners), "xywh" (corner and size) or "cxcywh" (centre and size).

    Returns:
        (..., N, M), float64 if either input is, else float32. PyTorch can differentiate it once, by both
        sets of boxes.

    In the gradient, each box sums its pairs in index order, tied coordinates get half each, and a pair with
    an IoU of 0 adds nothing.

    >>> box_iou([[0, 0, 4, 4]], [[0, 0, 4, 2], [4, 4, 8, 8]])
    array([[0.5, 0. ]], dtype=float32)
    """
    first = receive_boxes("boxes1", boxes1, batched=True)
    second = receive_boxes("boxes2", boxes2, batched=True)
    box_format(fmt)
    shape = result_shape(tuple(first.data.shape), tuple(second.data.shape))
    if tracks_gradient((boxes1, boxes2)):
        compute = functools.partial(_overlaps, (first, second), fmt, shape)
        return differentiable(
            gradient.BOX_IOU,
            _OPS,
            compute,
            boxes1=given(boxes1, first),
            boxes2=given(boxes2, second),
            fmt=fmt,
        )
    return _overlaps((first, second), fmt, shape)


@helper_operator
def box_iou_backward(grad: ArrayLike, boxes1: Like[ArrayT], boxes2: ArrayLike, fmt: str) -> ArrayT:
    """The gradient by `boxes1`. For that by `boxes2`, swap the two and transpose `grad`."""
    own = receive_boxes("boxes1", boxes1, batched=True)
    partners = receive_boxes("boxes2", boxes2, batched=True)
    pairs = receive("grad", grad, FLOATS)
    check_shape(pairs, result_shape(tuple(own.data.shape), tuple(partners.data.shape)), own)
    compute = functools.partial(_sum_pairs, own, partners, pairs, fmt, given(boxes1, own).shape)
    if tracks_gradient((grad, boxes1, boxes2)):
        return differentiable(
            gradient.BOX_IOU_BACKWARD, None, compute, grad=grad, boxes1=boxes1, boxes2=boxes2
        )
    return compute()


_OPS = SimpleNamespace(box_iou_backward=box_iou_backward)


def _overlaps(operands: tuple[Operand, Operand], fmt: str, shape: tuple[int, ...]) -> Any:
    first, second = operands
    float64, float64_result = in_float64(first, second), "float64" in (first.dtype, second.dtype)
    result = backend_for(operands).box_iou(first.data, second.data, fmt, shape, float64, float64_result)
    return deliver(result, operands)


def _sum_pairs(own: Operand, partners: Operand, pairs: Operand, fmt: str, shape: tuple[int, ...]) -> Any:
    operands = own, partners, pairs
    if pairs.data.ndim == 2:
        arrays = own.data[None], partners.data[None], pairs.data[None]
    else:
        arrays = _as_sets(own, partners, pairs)
    result = backend_for(operands).box_iou_backward(*arrays, fmt, in_float64(own, partners))
    return deliver(result, operands, own.dtype).reshape(shape)


def _as_sets(own: Operand, partners: Operand, pairs: Operand) -> tuple[Any, Any, Any]:
    """With one leading dimension. A box that is broadcast meets each matrix's partners, one after another."""
    library = np if own.gpu is None else sys.modules["torch"]
    *batch, height, width = pairs.data.shape
    sizes = (1,) * (pairs.data.ndim - own.data.ndim) + tuple(own.data.shape[:-2])
    shared = tuple(axis for axis, size in enumerate(sizes) if size != batch[axis])
    sets, length = math.prod(sizes), math.prod(batch[axis] for axis in shared) * width
    end, moved = len(batch), len(shared)
    others = library.broadcast_to(partners.data, (*batch, width, 4))
    others = library.moveaxis(others, shared, tuple(range(end - moved, end))).reshape(sets, length, 4)
    upstream = library.moveaxis(pairs.data, shared, tuple(range(end + 1 - moved, end + 1)))
    return own.data.reshape(sets, height, 4), others, upstream.reshape(sets, height, length)
