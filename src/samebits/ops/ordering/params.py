"""The options of `topk` and `sort`, checked and in the form that both back ends take."""

from dataclasses import dataclass

from samebits.core.planning import planned
from samebits.ops.layers.lines import along_axis
from samebits.ops.layers.params import Shape


@dataclass(frozen=True, eq=False)  # hashed by identity, which is quick
class OrderParams:
    x_shape: Shape
    shape: Shape
    axis: int
    kept: int
    descending: bool


@planned
def order_params(shape: Shape, dim: int, k: int | None, descending: bool) -> OrderParams:
    shape, axis = tuple(shape), along_axis(shape, dim).start
    length = shape[axis] if shape else 1
    if k is not None and not int(not shape) <= k <= length:
        raise ValueError(f"k must be from {int(not shape)} to {length}, the size of dim, got {k}")
    kept = length if k is None else k
    return OrderParams(
        shape, tuple(kept if at == axis else size for at, size in enumerate(shape)), axis, kept, descending
    )
