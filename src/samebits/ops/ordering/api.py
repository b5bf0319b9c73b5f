"""The first values along an axis, and their indices. NaN is greatest, zeros tie, and ties go by index."""

from typing import Any

from samebits.core.arrays import ArrayT, Like
from samebits.core.operands import deliver, receive
from samebits.core.options import flag, integer
from samebits.ops.ordering.params import order_params
from samebits.runtime.backends import backends_of
from samebits.runtime.entry import inner_layer

backend_for = backends_of("samebits.ops.ordering")


@inner_layer
def topk(input: Like[ArrayT], k: int, dim: int = -1, largest: bool = True) -> tuple[ArrayT, ArrayT]:
    """The first `k` of `sort`."""
    return _ordered(input, dim, integer("k", k), flag("largest", largest))


@inner_layer
def sort(input: Like[ArrayT], dim: int = -1, descending: bool = False) -> tuple[ArrayT, ArrayT]:
    """Of floats or integers, and always stable."""
    return _ordered(input, dim, None, flag("descending", descending))


def _ordered(input: Any, dim: Any, k: int | None, descending: bool) -> tuple[Any, Any]:
    x = receive("input", input)
    values, indices = backend_for((x,)).first_ones(
        x.data, order_params(x.data.shape, integer("dim", dim), k, descending)
    )
    return deliver(values, (x,), x.dtype), deliver(indices, (x,))
