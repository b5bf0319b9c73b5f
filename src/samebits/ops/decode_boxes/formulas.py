"""The gradient of decoding, along one axis. Decoding itself is in `formulas.coding`."""

from samebits.formulas.coding import centre_and_reach, scaled
from samebits.formulas.primitives import (
    Value,
    convert,
    where,
)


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
