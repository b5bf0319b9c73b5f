"""From a head's numbers to corners. Each formula takes one axis, x or y, and most return both its corners."""

from samebits.formulas.exp import exp
from samebits.formulas.primitives import Value, convert, divide, half, where, widen

FORMATS = ("xyxy", "xywh", "cxcywh")  # kernels take a format as its place here


def corners(first: Value, second: Value, fmt: Value) -> Value:
    low = where(fmt == 2, first - half(second), first)
    return low, where(fmt == 2, first + half(second), where(fmt == 1, first + second, second))


def clip(corner: Value, limit: Value) -> Value:
    """NaN and -0 stay as they are."""
    corner = where(corner > limit, limit, corner)
    return where(corner < 0.0, convert(0, corner), corner)


def clip_both(ends: Value, limit: Value) -> Value:
    return clip(ends[0], limit), clip(ends[1], limit)


def scaled(delta: Value, factor: Value, by_variance: Value) -> Value:
    return where(by_variance, delta * factor, divide(delta, factor))


def centre_and_reach(anchor: Value, deltas: Value, factors: Value, by_variance: Value, cap: Value) -> Value:
    """`deltas` and `factors` are for the centre and the size. The order is MXNet's or torchvision's."""
    side = anchor[1] - anchor[0]
    middle = where(by_variance, half(anchor[0] + anchor[1]), anchor[0] + half(side))
    exponent = scaled(deltas[1], factors[1], by_variance)
    growth = exp(where(exponent > cap, cap, exponent))
    return scaled(deltas[0], factors[0], by_variance) * side + middle, half(growth * side)


def decode(anchor: Value, deltas: Value, factors: Value, by_variance: Value, cap: Value) -> Value:
    centre, reach = centre_and_reach(anchor, deltas, factors, by_variance, cap)
    return centre - reach, centre + reach


def unless_clipped(grad: Value, corner: Value, limit: Value) -> Value:
    return where((corner < 0.0) | (corner > limit), convert(0, grad), grad)


def decode_gradient(
    grad: Value,
    anchor: Value,
    deltas: Value,
    factors: Value,
    by_variance: Value,
    cap: Value,
    clips: Value,
    limit: Value,
) -> Value:
    """The gradient by the two `deltas`, given that by the two corners."""
    centre, reach = centre_and_reach(anchor, deltas, factors, by_variance, cap)
    by_low = where(clips, unless_clipped(grad[0], centre - reach, limit), grad[0])
    by_high = where(clips, unless_clipped(grad[1], centre + reach, limit), grad[1])
    by_shift = scaled((by_low + by_high) * (anchor[1] - anchor[0]), factors[0], by_variance)
    by_size = scaled((by_high - by_low) * reach, factors[1], by_variance)
    return by_shift, where(scaled(deltas[1], factors[1], by_variance) > cap, convert(0, by_size), by_size)


def prior(cell: Value, offset: Value, step: Value, reach: Value, clips: Value) -> Value:
    centre = (cell + offset) * step
    low, high, one = centre - reach, centre + reach, convert(1, centre)
    return where(clips, clip(low, one), low), where(clips, clip(high, one), high)


def clip_multibox(corner: Value) -> Value:
    """As in MXNet, NaN becomes 1 and -0 becomes +0. As two steps in a row, a GPU would send NaN to 0."""
    return where(corner < 1.0, where(corner > 0.0, corner, 0.0), convert(1, corner))


def decode_multibox(anchor: Value, deltas: Value, variances: Value, clips: Value) -> Value:
    low, high = decode(anchor, deltas, variances, True, convert(float("inf"), deltas[1]))
    return where(clips, clip_multibox(low), low), where(clips, clip_multibox(high), high)


def decode_proposal(
    cell: Value, stride: Value, base_reach: Value, deltas: Value, by_corner: Value, image_side: Value
) -> Value:
    """The anchor of a cell, moved and clipped. Sides count pixels, so both corners lie inside."""
    one = convert(1, cell)
    base_middle = half(stride - convert(1, stride))
    low, high = cell * stride + (base_middle - base_reach), cell * stride + (base_middle + base_reach)
    side = (high - low) + one
    centre = widen(deltas[0] * side + (low + half(side - one)))
    reach = half(widen(exp(deltas[1]) * side) - 1.0)  # MXNet's CPU takes this step and the next in float64
    low = where(by_corner, low + deltas[0], convert(centre - reach, cell))
    high = where(by_corner, high + deltas[1], convert(centre + reach, cell))
    return clip_both((low, high), image_side - one)


def screen_proposal(
    x: Value, y: Value, score: Value, cell: Value, stride: Value, image: Value, least_side: Value
) -> Value:
    """x1, y1, x2, y2 and the score. `cell` and `image` are (x, y) pairs.

    A box that is too small grows and scores -1. So scores one whose cell is not wholly inside the image.
    """
    one, margin = convert(1, score), half(least_side)
    small = ((x[1] - x[0]) + one < least_side) | ((y[1] - y[0]) + one < least_side)
    inside = (cell[0] + one <= divide(image[0], stride)) & (cell[1] + one <= divide(image[1], stride))
    return (
        where(small, x[0] - margin, x[0]),
        where(small, y[0] - margin, y[0]),
        where(small, x[1] + margin, x[1]),
        where(small, y[1] + margin, y[1]),
        where(small, convert(-1, score), where(inside, score, -1.0)),
    )
