"""Boxes from anchors and a head's centre-size deltas."""

import functools
from types import SimpleNamespace
from typing import Any

from samebits.core.arrays import FLOATS, NARROW_FLOATS, ArrayLike, ArrayT, Like
from samebits.core.operands import Operand, check_shape, deliver, receive, same_device, tracks_gradient
from samebits.ops.decode_boxes import gradient
from samebits.ops.decode_boxes.params import MAX_EXPONENT, DecodeParams, check_shapes, decode_params
from samebits.ops.heads.params import ImageSizes, receive_image_size
from samebits.runtime.backends import backends_of
from samebits.runtime.entry import differentiable, helper_operator, operator

backend_for = backends_of("samebits.ops.decode_boxes")


@operator
def decode_boxes(
    deltas: Like[ArrayT],
    anchors: ArrayLike,
    *,
    weights: Any = None,
    variances: Any = None,
    max_exponent: float | None = MAX_EXPONENT,
    image_size: Any = None,
) -> ArrayT:
    """Move and resize `anchors` by `deltas`, in the coding of SSD, Faster R-CNN and RetinaNet.

    A centre moves by dx times the anchor's width, and the width grows by a factor of exp(dw). With `weights`
    the steps round in the order of torchvision's `BoxCoder`, and with `variances` in that of MXNet. float32
    `exp` is correctly rounded, so theirs can differ from it in the last place.

    Args:
        deltas: (N, 4) floats dx, dy, dw, dh, with up to two more leading dimensions. At most 2^33 boxes.
        anchors: corners, in a shape that broadcasts to that of `deltas`.
        weights: four numbers to divide the deltas by. Without `variances`, the default is all 1.
        variances: four numbers to multiply the deltas by, in place of `weights`.
        max_exponent: the limit on dw and dh after that, or None. The default is log(1000 / 16).
        image_size: clip to (height, width). If `deltas` has three dimensions or more, this may be a (B, 2)
            array on the same device, with a row for each place along the first.

    Returns:
        Corners in the shape of `deltas`. Their type is that of the inputs if they share one; else float32
        if neither is wider, else float64. PyTorch can differentiate them once, by `deltas` alone.

    >>> decode_boxes([[0.5, 0.0, 0.0, 0.0]], [[0, 0, 10, 20]], image_size=(20, 12))
    array([[ 5.,  0., 12., 20.]])
    """
    operands, sizes, params = _checked(deltas, anchors, weights, variances, max_exponent, image_size)
    if tracks_gradient((deltas,)):
        compute = functools.partial(_decoded, operands, sizes, params)
        arrays = {"deltas": deltas, "anchors": operands[1].data}
        return differentiable(gradient.DECODE_BOXES, _OPS, compute, **arrays, sizes=sizes, params=params)
    return _decoded(operands, sizes, params)


@helper_operator
def decode_boxes_backward(
    grad: ArrayLike,
    deltas: Like[ArrayT],
    anchors: ArrayLike,
    *,
    weights: Any = None,
    variances: Any = None,
    max_exponent: float | None = MAX_EXPONENT,
    image_size: Any = None,
) -> ArrayT:
    """The gradient by `deltas`."""
    operands, sizes, params = _checked(deltas, anchors, weights, variances, max_exponent, image_size)
    upstream = receive("grad", grad, FLOATS)
    check_shape(upstream, tuple(operands[0].data.shape), operands[0])
    same_device((*operands, upstream))
    return _backward(grad, deltas, operands[1].data, sizes, params)


def _checked(
    deltas: ArrayLike, anchors: ArrayLike, weights: Any, variances: Any, max_exponent: Any, image_size: Any
) -> tuple[tuple[Operand, ...], ImageSizes, DecodeParams]:
    moves, bases = receive("deltas", deltas, FLOATS), receive("anchors", anchors)
    shape = tuple(moves.data.shape)
    check_shapes(shape, tuple(bases.data.shape))
    sizes, size_operands = receive_image_size(image_size, shape[0] if len(shape) > 2 else None)
    float64 = moves.dtype not in NARROW_FLOATS or bases.dtype not in NARROW_FLOATS
    return (moves, bases, *size_operands), sizes, decode_params(weights, variances, max_exponent, float64)


def _decoded(operands: tuple[Operand, ...], sizes: ImageSizes, params: DecodeParams) -> Any:
    deltas, anchors = operands[:2]
    dtype = deltas.dtype if deltas.dtype == anchors.dtype else "float64" if params.float64 else "float32"
    result = backend_for(operands).decode_boxes(deltas.data, anchors.data, sizes, None, params, dtype)
    return deliver(result, operands, dtype)


def _backward(grad: Any, deltas: Any, anchors: Any, sizes: ImageSizes, params: DecodeParams) -> Any:
    """Of the arguments, only `grad` and `deltas` are as the caller gave them."""
    operands = moves, upstream = receive("deltas", deltas), receive("grad", grad)

    def compute() -> Any:
        result = backend_for(operands).decode_boxes(
            moves.data, anchors, sizes, upstream.data, params, moves.dtype
        )
        return deliver(result, operands, moves.dtype)

    if tracks_gradient((grad, deltas)):
        return differentiable(
            gradient.DECODE_BOXES_BACKWARD, None, compute, grad=grad, deltas=deltas, anchors=anchors
        )
    return compute()


_OPS = SimpleNamespace(decode_boxes_backward=_backward)
