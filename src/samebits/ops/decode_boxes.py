"""Boxes from anchors and a head's centre-size deltas."""

import math
from typing import Any, NamedTuple

from samebits.ops.entry import operator
from samebits.ops.heads import ImageSizes, check_shape, finite_numbers, receive_image_size, rounded
from samebits.ops.operands import (
    FLOATS,
    NARROW_FLOATS,
    Array,
    Operand,
    backend_for,
    deliver,
    receive,
    tracks_gradient,
)
from samebits.ops.options import real_number
from samebits.subnormals import keeps_subnormals

MAX_EXPONENT = 4.135166556742356  # log(1000 / 16), which no platform's logarithm should decide
MAX_BOXES = 2**33
MAX_DIMENSIONS = 4


class Coding(NamedTuple):
    """The numbers are exact in the type of the arithmetic."""

    factors: tuple[float, ...]  # for x, y, width and height
    by_variance: bool
    cap: float
    wide: bool


@operator
def decode_boxes(
    deltas: Array,
    anchors: Array,
    *,
    weights: Any = None,
    variances: Any = None,
    max_exponent: float | None = MAX_EXPONENT,
    image_size: Any = None,
) -> Array:
    """Move and resize `anchors` by `deltas`, in the coding of SSD, Faster R-CNN and RetinaNet.

    A centre moves by dx times the anchor's width, and the width grows by a factor of exp(dw). With `weights`
    the steps round in the order of torchvision's `BoxCoder`, and with `variances` in that of MXNet. float32
    `exp` is correctly rounded, so theirs can differ from it in the last place.

    Args:
        deltas: (N, 4) floats dx, dy, dw, dh, with up to two more leading dimensions.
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
    operands, sizes, coding = _checked(deltas, anchors, weights, variances, max_exponent, image_size)
    if tracks_gradient((deltas,)):
        from samebits.torch.autograd import DecodeBoxes

        return DecodeBoxes.apply(operands, sizes, coding, deltas)
    return decoded(operands, sizes, coding)


@keeps_subnormals
def decode_boxes_backward(
    grad: Array,
    deltas: Array,
    anchors: Array,
    *,
    weights: Any = None,
    variances: Any = None,
    max_exponent: float | None = MAX_EXPONENT,
    image_size: Any = None,
) -> Array:
    """What autograd computes, with no need for it."""
    checked, upstream = (
        _checked(deltas, anchors, weights, variances, max_exponent, image_size),
        receive("grad", grad, FLOATS),
    )
    check_shape(upstream, tuple(deltas.shape), checked[0][0])
    return gradient(upstream, *checked)


def _checked(
    deltas: Array, anchors: Array, weights: Any, variances: Any, max_exponent: Any, image_size: Any
) -> tuple[tuple[Operand, ...], ImageSizes, Coding]:
    moves, bases = receive("deltas", deltas, FLOATS), receive("anchors", anchors)
    shape = tuple(moves.data.shape)
    _check_shapes(shape, tuple(bases.data.shape))
    sizes, size_operands = receive_image_size(image_size, shape[0] if len(shape) > 2 else None)
    wide = moves.dtype not in NARROW_FLOATS or bases.dtype not in NARROW_FLOATS
    return (moves, bases, *size_operands), sizes, _checked_coding(weights, variances, max_exponent, wide)


def decoded(operands: tuple[Operand, ...], sizes: ImageSizes, coding: Coding) -> Array:
    deltas, anchors = operands[:2]
    dtype = deltas.dtype if deltas.dtype == anchors.dtype else "float64" if coding.wide else "float32"
    result = backend_for(operands).decode_boxes(deltas.data, anchors.data, sizes, None, coding, dtype)
    return deliver(result, operands, dtype)


def gradient(grad: Operand, operands: tuple[Operand, ...], sizes: ImageSizes, coding: Coding) -> Array:
    """The gradient by the deltas, which come first in `operands`."""
    deltas, anchors = operands[:2]
    backend = backend_for((*operands, grad))
    result = backend.decode_boxes(deltas.data, anchors.data, sizes, grad.data, coding, deltas.dtype)
    return deliver(result, operands, deltas.dtype)


def _check_shapes(deltas: tuple[int, ...], anchors: tuple[int, ...]) -> None:
    if not 2 <= len(deltas) <= MAX_DIMENSIONS or deltas[-1] != 4:
        raise ValueError(
            f"deltas must have shape (N, 4), with up to two more leading dimensions, got {deltas}"
        )
    pairs = zip(anchors[::-1], deltas[::-1], strict=False)
    if anchors[-1:] != (4,) or len(anchors) > len(deltas) or any(own not in (1, due) for own, due in pairs):
        raise ValueError(
            f"anchors must end in 4 and broadcast to the shape of deltas, {deltas}, got {anchors}"
        )
    if math.prod(deltas) > 4 * MAX_BOXES:
        raise ValueError(f"deltas must hold at most {MAX_BOXES:,} boxes, got {deltas}")


def _checked_coding(weights: Any, variances: Any, max_exponent: Any, wide: bool) -> Coding:
    if variances is None:
        factors = (1.0,) * 4 if weights is None else rounded(finite_numbers("weights", weights, 4), wide)
        if 0 in factors:
            raise ValueError(f"weights must not be 0, got {factors}")
    elif weights is None:
        factors = rounded(finite_numbers("variances", variances, 4), wide)
    else:
        raise ValueError("give weights or variances, not both")
    cap = math.inf if max_exponent is None else real_number("max_exponent", max_exponent)
    return Coding(factors, variances is not None, rounded((cap,), wide)[0], wide)
