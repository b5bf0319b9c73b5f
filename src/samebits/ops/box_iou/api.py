"""Pairwise intersection over union."""

import functools
import math
import sys
from types import SimpleNamespace
from typing import Any

import numpy as np

from samebits.core.arrays import FLOATS, MARKS, ArrayLike, ArrayT, Like
from samebits.core.operands import (
    Operand,
    check_shape,
    deliver,
    given,
    receive,
    receive_boxes,
    tracks_gradient,
)
from samebits.ops.box_iou import gradient
from samebits.ops.box_iou.params import IouParams, in_float64, iou_params, result_shape, result_type
from samebits.runtime.backends import backends_of
from samebits.runtime.entry import differentiable, helper_operator, operator, replayed
from samebits.runtime.forking import load

backend_for = backends_of("samebits.ops.box_iou")


@operator
@replayed
def box_iou(
    boxes1: Like[ArrayT],
    boxes2: ArrayLike,
    fmt: str = "xyxy",
    *,
    metric: str = "iou",
    crowd: ArrayLike | None = None,
    dtype: Any = None,
) -> ArrayT:
    """The IoU of every box of `boxes1` with every box of `boxes2`.

    Empty, inverted and NaN boxes give +0, where torchvision can give NaN or -0. For other finite float32
    and float64 upright boxes the result is that of `torchvision.ops.box_iou` on the CPU, on every device.
    For rotated boxes it is within 1e-6 of the exact value, symmetric, and 1 for a box with itself.

    Args:
        boxes1: (..., N, K), of any float or integer type, where `fmt` decides K.
        boxes2: (..., M, K), on the same device. Leading dimensions broadcast. The arithmetic is float32 for
            upright boxes that are all float16, bfloat16 or float32, else float64. There are at most 2^35
            pairs in all.
        fmt: "xyxy" (two corners), "xywh" (corner and size) or "cxcywh" (centre and size). Rotated boxes are
            "cxcywhr" or "xywhr", which add degrees, counter-clockwise about that point when y points down;
            or "xyxyxyxy", the corners of any quadrilateral.
        metric: "iou", or "ios" for the intersection over the smaller box's area.
        crowd: a flag for each box of `boxes2`, on the same device. Where it is not 0, the intersection is
            taken over the area of the box of `boxes1`, as in pycocotools.
        dtype: float32 or float64, the result's type. float64 also makes the arithmetic float64.

    Returns:
        (..., N, M). By default it is float64 if either input is, else float32. PyTorch can differentiate the
        IoU of upright boxes once, by both sets. A gradient through rotated boxes, "ios" or `crowd` raises.

    In the gradient, each box sums its pairs in index order, tied coordinates get half each, and a pair with
    an IoU of 0 adds nothing.

    >>> box_iou([[0, 0, 4, 4]], [[0, 0, 4, 2], [4, 4, 8, 8]])
    array([[0.5, 0. ]], dtype=float32)
    >>> box_iou([[0, 0, 8, 2, 30]], [[0, 0, 8, 2, 120], [0, 0, 2, 8, -60]], "cxcywhr")
    array([[0.14285715, 1.        ]], dtype=float32)

    This is pycocotools' `iou`, bit for bit:

    >>> box_iou([[0, 0, 7, 10]], [[0, 0, 10, 10], [0, 0, 50, 50]], "xywh", crowd=[0, 1], dtype="float64")
    array([[0.7, 1. ]])
    """
    first = receive_boxes("boxes1", boxes1, fmt, batched=True)
    second = receive_boxes("boxes2", boxes2, fmt, batched=True)
    params = iou_params(first.dtype, second.dtype, fmt, metric, None if dtype is None else result_type(dtype))
    shape = result_shape(tuple(first.data.shape), tuple(second.data.shape))
    operands: tuple[Operand, ...] = first, second
    if crowd is not None:
        operands += (receive("crowd", crowd, MARKS),)
        check_shape(operands[2], tuple(second.data.shape[:-1]), second)
    if tracks_gradient((boxes1, boxes2)):
        return differentiable(
            gradient.BOX_IOU,
            _OPS,
            functools.partial(_overlaps, operands, shape, params),
            boxes1=given(boxes1, first),
            boxes2=given(boxes2, second),
            fmt=fmt,
            metric=metric,
            crowd=None if crowd is None else given(crowd, operands[2]),
        )
    return _overlaps(operands, shape, params)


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


def _missing_gradient(_grad: Any, _shape: Any, name: str) -> Any:
    return load("samebits.runtime.missing_gradient").refuse(name)


_OPS = SimpleNamespace(box_iou_backward=box_iou_backward, _missing_gradient=_missing_gradient)


def _overlaps(operands: tuple[Operand, ...], shape: tuple[int, ...], params: IouParams) -> Any:
    crowd = operands[2].data if len(operands) > 2 else None
    return deliver(
        backend_for(operands).box_iou(operands[0].data, operands[1].data, crowd, shape, params), operands
    )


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
