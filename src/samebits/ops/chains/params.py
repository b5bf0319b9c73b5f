"""What chains are made of, and how their arrays are walked.

A chain takes each value of an array through some links. Its operands go to those in order.
"""

import enum
import inspect
import math
from collections.abc import Callable
from typing import Any, NamedTuple

from samebits.core.planning import dense_strides, planned
from samebits.ops.chains import formulas
from samebits.ops.functions.formulas import FORMULAS, IN_FLOAT64
from samebits.ops.functions.params import UNARY
from samebits.ops.layers.params import Shape, broadcast_shape, broadcast_strides, check_length, merged_axes

MAX_LINKS = 8
MAX_OPERANDS = 4
MAX_DIMENSIONS = 5

Links = tuple[str, ...]
Layout = tuple[Shape, Shape]
"""A shape, and strides that count values."""


class Link(NamedTuple):
    formula: Callable[..., Any]
    operands: int = 0
    in_float64: bool = False


LINKS = {name: Link(FORMULAS[name], 0, name in IN_FLOAT64) for name in UNARY} | {
    name: Link(formula, formula.__code__.co_argcount - 1)
    for name, formula in inspect.getmembers(formulas, inspect.isfunction)
    if formula.__module__ == formulas.__name__
}


class Residual(enum.IntEnum):
    NONE = 0
    BEFORE = 1  # the activation
    AFTER = 2


class Ending(NamedTuple):
    """The chain that a product runs on each sum before it is stored.

    A table has three rows of a value for each filter, and makes `fma(sum, first, second) + third`. The rows
    1, -0 and -0 change no bit, so that is a batch norm, or a product and a sum that round apart.
    The residual has the result's shape and strides.
    """

    has_table: bool = False
    residual: Residual = Residual.NONE
    activation: str = ""  # a link without operands


class Walk(NamedTuple):
    """The axes from the innermost, padded with ones. The strides are the result's, and then each input's."""

    sizes: Shape
    strides: tuple[Shape, ...]


@planned
def result_layout(inputs: tuple[Layout, ...]) -> Layout:
    """Dense, in the order of the first input that has the whole shape."""
    shape = broadcast_shape(*(each for each, _ in inputs))
    if shape is None:
        raise ValueError(f"shapes must broadcast, got {[tuple(each) for each, _ in inputs]}")
    lead = next((strides for own, strides in inputs if own == shape and all(strides)), dense_strides(shape))
    return shape, strides_in_order(shape, order_of(lead))


def order_of(strides: Shape) -> Shape:
    """The axes, from the outermost in memory."""
    return tuple(sorted(range(len(strides)), key=lambda axis: -strides[axis]))


@planned
def strides_in_order(shape: Shape, order: Shape) -> Shape:
    dense = dense_strides(tuple(shape[axis] for axis in order))
    return tuple(dense[order.index(axis)] for axis in range(len(shape)))


def walk_of(arrays: tuple[Layout, ...]) -> Walk:
    """The first is the result, whose memory is followed."""
    (shape, strides), order = arrays[0], order_of(arrays[0][1])
    check_length("the number of values", math.prod(shape))
    spread = [strides, *(broadcast_strides(*each, len(shape)) for each in arrays[1:])]
    axes = merged_axes(*(tuple(each[axis] for axis in order) for each in (shape, *spread)))[::-1]
    sizes, *steps = zip(*axes, *[(1, *[0] * len(arrays))] * (MAX_DIMENSIONS - len(axes)), strict=True)
    return Walk(sizes, tuple(steps))
