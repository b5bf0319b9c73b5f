"""The arithmetic that decides result bits, written once and compiled for both back ends.

Here is what several families share. The rest is in each family's `formulas`.

A formula is a plain function over operators, other formulas and `primitives`. It has no branches or
loops, so it means the same for one number, a SIMD register and a Triton tensor.
"""

import functools
import sys
from collections.abc import Callable, Mapping
from types import FunctionType
from typing import Any

PRIMITIVES = (
    "where",
    "minimum",
    "maximum",
    "half",
    "nan_unless",
    "fma",
    "square_root",
    "divide",
    "divide_where",
    "convert",
    "truncate",
    "widen",
    "power_of_two",
    "absolute",
    "binade",
    "whole",
    "by_type",
    "polynomial",
    "look_up",
    "copy_sign",
    "exponent",
)


def compiler(primitives: Mapping[str, Any], jit: Callable[[FunctionType], Any]) -> Callable[[Any], Any]:
    """What compiles a formula, and all that it calls, with `jit` and over one back end's primitives."""

    @functools.cache
    def scope_of(module: str) -> dict[str, Any]:
        members = vars(sys.modules[module])
        scope = {**members, **primitives}
        for name, member in members.items():
            is_ours = isinstance(member, FunctionType) and member.__module__.startswith("samebits.")
            if is_ours and name not in primitives:
                is_local = member.__module__ == module
                scope[name] = (
                    jit(FunctionType(member.__code__, scope, name)) if is_local else compiled(member)
                )
        return scope

    def compiled(formula: Callable[..., Any]) -> Any:
        return scope_of(formula.__module__)[formula.__name__]

    return compiled
