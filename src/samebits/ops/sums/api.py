"""Sums along axes, with the arguments of `torch.sum`, `torch.mean` and `torch.cumsum`."""

from collections.abc import Sequence
from typing import Any

from samebits.core.arrays import FLOATS, ArrayT, Like
from samebits.core.operands import Operand, deliver, receive
from samebits.core.options import flag, integer
from samebits.ops.layers.lines import along_axis
from samebits.ops.sums.params import total_params
from samebits.runtime.backends import backends_of
from samebits.runtime.entry import inner_layer

backend_for = backends_of("samebits.ops.sums")


@inner_layer
def sum_over(input: Like[ArrayT], dim: int | Sequence[int] | None = None, keepdim: bool = False) -> ArrayT:
    """Correctly rounded. No `dim` means all."""
    return totals(receive("input", input, FLOATS), dim, keepdim, "sum")


@inner_layer
def mean_over(input: Like[ArrayT], dim: int | Sequence[int] | None = None, keepdim: bool = False) -> ArrayT:
    """Correctly rounded. That of no values is NaN."""
    return totals(receive("input", input, FLOATS), dim, keepdim, "avg")


@inner_layer
def cumsum(input: Like[ArrayT], dim: int) -> ArrayT:
    """In float64: the running sum within each piece, plus that of the earlier pieces' totals."""
    x = receive("input", input, FLOATS)
    params = along_axis(x.data.shape, integer("dim", dim))
    return deliver(backend_for((x,)).cumsum(x.data, params), (x,), x.dtype)


def totals(x: Operand, dim: Any, keepdim: Any, op: str) -> Any:
    dims = (
        None
        if dim is None
        else tuple([integer("dim", each) for each in (dim if isinstance(dim, (tuple, list)) else [dim])])
    )
    strides = x.data.strides if x.gpu is None else x.data.stride()
    params = total_params(x.data.shape, strides, x.dtype, dims, flag("keepdim", keepdim), op)
    return deliver(backend_for((x,)).totals(x.data, params), (x,), x.dtype)
