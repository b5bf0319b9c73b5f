"""Functions of each value alone, from IEEE steps, since no two maths libraries round them alike."""

from typing import Any

from samebits.core.arrays import FLOATS, ArrayLike, ArrayT, Like
from samebits.core.operands import Operand, receive
from samebits.ops.functions.params import BINARY, UNARY, function_name, function_params
from samebits.ops.layers.operands import deliver_layer, receive_like
from samebits.runtime.backends import backends_of
from samebits.runtime.entry import inner_layer

backend_for = backends_of("samebits.ops.functions")


@inner_layer
def elementwise(input: Like[ArrayT], function: str) -> ArrayT:
    """One of `params.UNARY`, named as in PyTorch. "gelu_tanh" is its `gelu` with `approximate="tanh"`."""
    return _applied(function_name(function, UNARY), (receive("input", input, FLOATS),))


@inner_layer
def pairwise(input: Like[ArrayT], other: ArrayLike, function: str) -> ArrayT:
    """`pow` or `atan2`, of arrays that broadcast."""
    first = receive("input", input, FLOATS)
    return _applied(function_name(function, BINARY), (first, receive_like("other", other, first)))


def _applied(function: str, operands: tuple[Operand, ...]) -> Any:
    x, other = operands[0].data, operands[-1].data
    params = function_params(
        function, x.shape, x.strides if operands[0].gpu is None else x.stride(), other.shape
    )
    return deliver_layer(backend_for(operands).apply(x, other, params), operands)
