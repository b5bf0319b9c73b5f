"""The shared formulas, compiled by Triton."""

import triton
import triton.language as tl

from samebits import formulas
from samebits.formulas import iou as iou_source
from samebits.formulas import order as order_source
from samebits.formulas import roi as roi_source


@triton.jit
def where(condition: tl.tensor, if_true: tl.tensor, if_false: tl.tensor) -> tl.tensor:
    return tl.where(condition, if_true, if_false)


@triton.jit
def minimum(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return tl.minimum(a, b)


@triton.jit
def maximum(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return tl.maximum(a, b)


@triton.jit
def half(value: tl.tensor) -> tl.tensor:
    return value * 0.5


@triton.jit
def nan_unless(condition: tl.tensor, value: tl.tensor) -> tl.tensor:
    return tl.where(condition, value, float("nan"))


@triton.jit
def divide(numerator: tl.tensor, denominator: tl.tensor) -> tl.tensor:
    numerator, denominator = tl.broadcast(numerator, denominator)
    # `/` is approximate for float32, and `div_rn` refuses float64.
    return tl.div_rn(numerator, denominator) if numerator.dtype == tl.float32 else numerator / denominator


@triton.jit
def divide_where(condition: tl.tensor, numerator: tl.tensor, denominator: tl.tensor) -> tl.tensor:
    # A zero or NaN operand in any lane sends the whole warp through the division's slow path.
    numerator = tl.where(condition, numerator, 1.0)
    denominator = tl.where(condition, denominator, 1.0)
    return tl.where(condition, divide(numerator, denominator), 0.0)


@triton.jit
def convert(integer: tl.tensor, like: tl.tensor) -> tl.tensor:
    return tl.cast(integer, like.dtype)


@triton.jit
def truncate(value: tl.tensor) -> tl.tensor:
    return value.to(tl.int32)


# Triton evaluates annotations, and its interpreter looks for `tl` among a function's globals.
_SCOPE = {"tl": tl, "Value": tl.tensor, **{name: globals()[name] for name in formulas.PRIMITIVES}}

iou = formulas.bind(iou_source, _SCOPE, triton.jit)
order = formulas.bind(order_source, _SCOPE, triton.jit)
roi = formulas.bind(roi_source, _SCOPE, triton.jit)
