"""The options of `decode_boxes`, checked and in the exact form that both back ends take."""

import math
from typing import Any, NamedTuple

from samebits.core.options import finite_numbers, real_number, rounded

MAX_EXPONENT = 4.135166556742356  # log(1000 / 16), which no platform's logarithm should decide
MAX_BOXES = 2**33
MAX_DIMENSIONS = 4


class DecodeParams(NamedTuple):
    """The numbers are exact in the type of the arithmetic."""

    factors: tuple[float, ...]  # for x, y, width and height
    by_variance: bool
    cap: float
    float64: bool


def check_shapes(deltas: tuple[int, ...], anchors: tuple[int, ...]) -> None:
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


def decode_params(weights: Any, variances: Any, max_exponent: Any, float64: bool) -> DecodeParams:
    if variances is None:
        factors = (1.0,) * 4 if weights is None else rounded(finite_numbers("weights", weights, 4), float64)
        if 0 in factors:
            raise ValueError(f"weights must not be 0, got {factors}")
    elif weights is None:
        factors = rounded(finite_numbers("variances", variances, 4), float64)
    else:
        raise ValueError("give weights or variances, not both")
    cap = math.inf if max_exponent is None else real_number("max_exponent", max_exponent)
    return DecodeParams(factors, variances is not None, rounded((cap,), float64)[0], float64)
