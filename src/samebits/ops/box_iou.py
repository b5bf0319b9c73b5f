"""Pairwise intersection over union."""

import functools
import math
import sys

import numpy as np

from samebits.ops.entry import operator
from samebits.ops.heads import check_shape
from samebits.ops.operands import (
    FLOATS,
    NARROW_FLOATS,
    Array,
    Operand,
    backend_for,
    deliver,
    receive,
    receive_boxes,
    tracks_gradient,
)
from samebits.ops.options import box_format
from samebits.subnormals import keeps_subnormals

MAX_PAIRS = 2**35


@operator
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
        either input is one, else a NumPy array.

    In the gradient, each box sums its pairs in index order, tied coordinates get half each, and a pair with
    an IoU of 0 adds nothing.

    >>> box_iou([[0, 0, 4, 4]], [[0, 0, 4, 2], [4, 4, 8, 8]])
    array([[0.5, 0. ]], dtype=float32)
    """
    first = receive_boxes("boxes1", boxes1, batched=True)
    second = receive_boxes("boxes2", boxes2, batched=True)
    box_format(fmt)
    shape = _result_shape(tuple(first.data.shape), tuple(second.data.shape))
    if tracks_gradient((boxes1, boxes2)):
        from samebits.torch.autograd import BoxIou

        return BoxIou.apply((first, second), fmt, shape, boxes1, boxes2)
    return overlaps((first, second), fmt, shape)


@keeps_subnormals
def box_iou_backward(grad: Array, boxes1: Array, boxes2: Array, fmt: str) -> Array:
    """What autograd computes for `boxes1`, with no need for it."""
    own, partners = (
        receive_boxes("boxes1", boxes1, batched=True),
        receive_boxes("boxes2", boxes2, batched=True),
    )
    pairs = receive("grad", grad, FLOATS)
    check_shape(pairs, _result_shape(tuple(own.data.shape), tuple(partners.data.shape)), own)
    return gradient(own, partners, pairs, fmt).reshape(boxes1.shape)


def overlaps(operands: tuple[Operand, Operand], fmt: str, shape: tuple[int, ...]) -> Array:
    first, second = operands
    wide, wide_result = _is_wide(first, second), "float64" in (first.dtype, second.dtype)
    result = backend_for(operands).box_iou(first.data, second.data, fmt, shape, wide, wide_result)
    return deliver(result, operands)


def gradient(own: Operand, partners: Operand, pairs: Operand, fmt: str) -> Array:
    """The gradient by `own`, as (sets, N, 4). `pairs` is (..., N, M), and IoU is symmetric in its two boxes.

    A box that is broadcast meets the partners of every matrix it serves, one matrix after another.
    """
    operands = own, partners, pairs
    library = np if own.gpu is None else sys.modules["torch"]
    *batch, height, width = pairs.data.shape
    sizes = (1,) * (pairs.data.ndim - own.data.ndim) + tuple(own.data.shape[:-2])
    shared = tuple(axis for axis, size in enumerate(sizes) if size != batch[axis])
    sets, length = math.prod(sizes), math.prod(batch[axis] for axis in shared) * width
    end, moved = len(batch), len(shared)
    others = library.broadcast_to(partners.data, (*batch, width, 4))
    others = library.moveaxis(others, shared, tuple(range(end - moved, end))).reshape(sets, length, 4)
    upstream = library.moveaxis(pairs.data, shared, tuple(range(end + 1 - moved, end + 1)))
    arrays = own.data.reshape(sets, height, 4), others, upstream.reshape(sets, height, length)
    result = backend_for(operands).box_iou_backward(*arrays, fmt, _is_wide(own, partners))
    return deliver(result, operands, own.dtype)


def _is_wide(first: Operand, second: Operand) -> bool:
    return first.dtype not in NARROW_FLOATS or second.dtype not in NARROW_FLOATS


@functools.lru_cache(maxsize=256)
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
