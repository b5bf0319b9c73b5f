"""The names of the functions, and how their arrays are walked."""

from typing import Any, NamedTuple

from samebits.core.planning import planned
from samebits.ops.functions.formulas import FORMULAS
from samebits.ops.layers.params import Shape, broadcast_shape, check_size, is_channels_last

BINARY = "pow", "atan2"
UNARY = tuple(name for name in FORMULAS if name not in BINARY)


class FunctionParams(NamedTuple):
    function: str
    shape: Shape
    channels_last: bool


def function_name(function: Any, known: tuple[str, ...]) -> str:
    if not isinstance(function, str) or function not in known:
        raise ValueError(f"function must be one of {', '.join(known)}, got {function!r}")
    return function


@planned
def function_params(function: str, shape: Shape, strides: Shape, other_shape: Shape) -> FunctionParams:
    result = broadcast_shape(shape, other_shape)
    if result is None:
        raise ValueError(
            f"input and other must broadcast, got shapes {tuple(shape)} and {tuple(other_shape)}"
        )
    check_size("the result", result)
    return FunctionParams(
        function, result, len(shape) == len(result) == 4 and is_channels_last(shape, strides)
    )
