"""Formulas as ONNX nodes: one for each IEEE step, so a runtime that fuses none gives our bits."""

import math
from typing import Any

from samebits import formulas
from samebits.runtime.onnx.graph import Value


def where(condition: Value | bool, if_true: Any, if_false: Any) -> Any:
    """onnxruntime turns a -0 of `if_true` into +0, so what must keep its sign goes last."""
    if not isinstance(condition, Value):
        return if_true if condition else if_false
    like = if_true if isinstance(if_true, Value) else if_false
    return like.graph.node("Where", like.dtype, condition, like.like(if_true), like.like(if_false))


def one_nan(value: Value) -> Value:
    return where(value.is_nan(), math.nan, value)


compiled = formulas.compiler(
    {
        "where": where,
        "minimum": lambda a, b: a.then("Min", a.like(b)),
        "maximum": lambda a, b: a.then("Max", a.like(b)),
        "half": lambda value: value * 0.5,
        "nan_unless": lambda condition, value: where(condition, value, math.nan),
        "divide": lambda numerator, denominator: numerator / denominator,
        "divide_where": lambda condition, numerator, denominator: where(
            condition, numerator / denominator, 0
        ),
        "convert": lambda number, like: like.like(number).to(like.dtype),
        "widen": lambda value: value.to("float64"),
        "power_of_two": lambda exponent: exponent.like(2).then("Pow", exponent),
        "absolute": lambda value: value.then("Abs"),
        "copy_sign": lambda magnitude, sign: where(sign < 0, magnitude.then("Neg"), magnitude),  # not for 0
    },
    lambda formula: formula,
)
