"""Brings a sum over any axes to the form that `reduce` takes."""

import math
from dataclasses import dataclass

from samebits.core.planning import planned
from samebits.ops.layers.params import Shape, axis_of, check_length, check_size, merged_axes
from samebits.ops.reduce.params import ReduceParams, reduce_params

PIECE = 256  # terms of a running sum that are added from 0. This decides bits


@dataclass(frozen=True, eq=False)  # hashed by identity, which is quick
class TotalParams:
    order: Shape  # of the axes, with the summed ones side by side
    matrices: Shape  # their three sizes
    strides: Shape | None  # and strides, unless that takes a copy
    reduction: ReduceParams
    shape: Shape
    is_nan: bool  # the mean of no values


@planned
def total_params(
    shape: Shape, strides: Shape, dtype: str, dims: Shape | None, keepdim: bool, op: str
) -> TotalParams:
    check_size("input", shape)
    axes = [axis_of(dim, len(shape)) for dim in dims] if dims else list(range(len(shape)))
    if len(set(axes)) < len(axes):
        raise ValueError(f"dim must name each axis at most once, got {dims}")
    # A correctly rounded sum may take its terms in the order of the memory.
    summed = sorted((axis for axis in axes if shape), key=lambda axis: -abs(strides[axis]))
    kept = [axis for axis in range(len(shape)) if axis not in axes]

    def merged(group: list[int]) -> list[tuple[int, ...]]:
        return merged_axes(*(tuple(each[axis] for axis in group) for each in (shape, strides))) or [(1, 0)]

    cut = next(cut for cut in range(len(kept), -1, -1) if len(merged(kept[:cut])) == 1)
    groups = kept[:cut], summed, kept[cut:]
    matrices = tuple(math.prod(shape[axis] for axis in group) for group in groups)
    is_view, is_nan = all(len(merged(group)) == 1 for group in groups), op == "avg" and not matrices[1]
    check_length("the number of terms in a sum", matrices[1])
    return TotalParams(
        (*groups[0], *summed, *groups[2]),
        matrices,
        tuple(merged(group)[0][1] for group in groups) if is_view else None,
        reduce_params(matrices, dtype, 1, "sum" if is_nan else op, None, None),
        tuple(1 if axis in axes else size for axis, size in enumerate(shape) if keepdim or axis not in axes),
        is_nan,
    )
