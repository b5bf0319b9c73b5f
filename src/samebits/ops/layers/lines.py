"""An array as lines along one axis, in the form that kernels walk."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from samebits.core.planning import dense_strides, planned
from samebits.ops.layers.params import Shape, axis_of, check_length, check_size, merged_axes


class Step(NamedTuple):
    """An axis, with its strides in the input, the result and a mask. They count values."""

    size: int = 1
    x_stride: int = 0
    y_stride: int = 0
    mask_stride: int = 0


class Lines(NamedTuple):
    """One for each index of the first three axes."""

    outer: Step
    middle: Step
    inner: Step
    line: Step

    @property
    def total(self) -> int:
        return math.prod(axis.size for axis in self[:3])


def lines_of(shape: Shape, start: int, stop: int, *strides: Shape) -> Lines | None:
    """Each runs over the axes from `start` to `stop`. None if the input must first be made contiguous."""
    line = merged_axes(shape[start:stop], *(each[start:stop] for each in strides))
    others = merged_axes(*((*each[:start], *each[stop:]) for each in (shape, *strides)))
    if len(line) > 1 or len(others) > 3:
        return None
    axes = [Step()] * 3 + [Step(*axis) for axis in others]
    return Lines(axes[-3], axes[-2], axes[-1], Step(*line[0]) if line else Step(1, 1, 1))


@dataclass(frozen=True, eq=False)  # hashed by identity, which is quick
class RowParams:
    """A row runs over the axes from `start` to `stop`."""

    shape: Shape
    start: int
    stop: int
    eps: float = 0.0

    def lines(self, strides: Shape) -> Lines | None:
        return lines_of(self.shape, self.start, self.stop, strides, dense_strides(self.shape))


def rows_over(shape: Shape, start: int, stop: int, eps: float = 0.0) -> RowParams:
    check_size("input", shape)
    check_length("the length of a row", math.prod(shape[start:stop]))
    check_length("the number of rows", math.prod(shape[:start] + shape[stop:]))
    return RowParams(shape, start, stop, eps)


@planned
def along_axis(shape: Shape, dim: int) -> RowParams:
    return rows_over(tuple(shape), axis := axis_of(dim, len(shape)), axis + 1)
