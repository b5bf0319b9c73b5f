"""From a head's numbers to corners. Each formula takes one axis, x or y, and most return both its corners."""

from samebits.formulas.exp import exp
from samebits.formulas.primitives import Value, convert, divide, half, where


def corners(first: Value, second: Value, fmt: Value) -> Value:
    """`fmt` is a place in `BOX_FORMATS`."""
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
