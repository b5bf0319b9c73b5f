"""MXNet's SSD anchors and decoding. Each formula takes one axis, x or y."""

from samebits.formulas.coding import clip, decode
from samebits.formulas.primitives import (
    Value,
    convert,
    where,
)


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
