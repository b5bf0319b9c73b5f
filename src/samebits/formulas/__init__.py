"""The arithmetic that decides result bits, written once and compiled for both back ends.

A formula is a plain function over operators, other formulas and `primitives`. It has no branches or
loops, so it means the same for one number, a SIMD register and a Triton tensor.
"""

from collections.abc import Callable, Mapping
from types import FunctionType, ModuleType, SimpleNamespace
from typing import Any

PRIMITIVES = (
    "where",
    "minimum",
    "maximum",
    "half",
    "nan_unless",
    "divide",
    "divide_where",
    "convert",
    "truncate",
    "widen",
    "power_of_two",
    "absolute",
    "binade",
    "whole",
)


def bind(
    module: ModuleType, primitives: Mapping[str, Any], jit: Callable[[FunctionType], Any]
) -> SimpleNamespace:
    """Compile the functions of `module` with `jit`, over one back end's primitives."""
    scope = {**vars(module), **primitives}
    compiled = {
        name: jit(FunctionType(function.__code__, scope, name))
        for name, function in vars(module).items()
        if isinstance(function, FunctionType) and function.__module__ == module.__name__
    }
    scope.update(compiled)
    return SimpleNamespace(**compiled)
