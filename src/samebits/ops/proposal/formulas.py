"""MXNet's decoding and screening of proposals."""

from samebits.formulas.coding import clip_both
from samebits.formulas.exp import exp
from samebits.formulas.primitives import (
    Value,
    convert,
    divide,
    half,
    where,
    widen,
)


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
    x: Value, y: Value, score: Value, cell: Value, stride: Value, image: Value, min_side: Value
) -> Value:
    """x1, y1, x2, y2 and the score. `cell` and `image` are (x, y) pairs.

    A box that is too small grows and scores -1. So scores one whose cell is not wholly inside the image.
    """
    one, margin = convert(1, score), half(min_side)
    small = ((x[1] - x[0]) + one < min_side) | ((y[1] - y[0]) + one < min_side)
    inside = (cell[0] + one <= divide(image[0], stride)) & (cell[1] + one <= divide(image[1], stride))
    return (
        where(small, x[0] - margin, x[0]),
        where(small, y[0] - margin, y[0]),
        where(small, x[1] + margin, x[1]),
        where(small, y[1] + margin, y[1]),
        where(small, convert(-1, score), where(inside, score, -1.0)),
    )
