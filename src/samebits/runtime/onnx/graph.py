"""A graph under construction, and its values, which have the operators of an array."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from samebits.core.arrays import NARROW_FLOATS

LEAST_OPSET = 11
END = 2**63 - 1

# ONNX's numbers for the types.
TYPE_CODES = {"float32": 1, "float16": 10, "float64": 11, "bfloat16": 16, "bool": 9}
TYPE_CODES |= {"int8": 3, "int16": 5, "int32": 6, "int64": 7}
TYPE_CODES |= {"uint8": 2, "uint16": 4, "uint32": 12, "uint64": 13}

_AXES_ARE_AN_INPUT_FROM = {"Squeeze": 13, "Unsqueeze": 13, "ReduceMax": 18}


class InexpressibleError(Exception):
    """Says which argument the standard operators cannot express. Users get it with the operator's name."""


@dataclasses.dataclass(frozen=True)
class Graph:
    opset: int
    # `add_node(kind, inputs, attributes, outputs)` gives a handle for each output. Tensors are NumPy's.
    add_node: Callable[[str, list[Any], dict[str, Any], int], Sequence[Any]]

    def node(self, kind: str, dtype: str, *inputs: Any, **attributes: Any) -> "Value":
        """The output, whose type is `dtype`. Inputs that are no values become int64 constants."""
        if "axes" in attributes and self.opset >= _AXES_ARE_AN_INPUT_FROM[kind]:
            inputs += (attributes.pop("axes"),)
        handles = [self.value(each, "int64").handle for each in inputs]
        return Value(self, self.add_node(kind, handles, attributes, 1)[0], dtype)

    def value(self, given: Any, dtype: str | None = None) -> "Value":
        """A value as it is. Numbers, arrays and lists, which may hold values, become one of `dtype`."""
        if isinstance(given, Value):
            return given
        if isinstance(given, (list, tuple)) and _holds_values(given):
            parts = [self.value(each, dtype).to(dtype or "float64") for each in given]
            inner = () if parts[0].shape == (1,) else parts[0].shape  # a size may come as either
            joined = concatenate([each.reshape(1, *inner) for each in parts])
            return dataclasses.replace(joined, shape=(len(parts), *inner))
        with np.errstate(over="ignore", under="ignore"):
            array = np.array(given, dtype)
        return Value(
            self, self.add_node("Constant", [], {"value": array}, 1)[0], array.dtype.name, array.shape
        )

    def vector(self, *numbers: Any, dtype: str = "int64") -> "Value":
        """Of numbers, and of values that each hold one."""
        if not _holds_values(numbers):
            return self.value(numbers, dtype)
        return concatenate([self.value(each, dtype).to(dtype).reshape(1) for each in numbers])

    def full(self, shape: Sequence[Any], number: float, dtype: str) -> "Value":
        return self.node("Expand", dtype, self.value(number, dtype), self.vector(*shape))


def _binary(kind: str, dtype: str | None = None, swapped: bool = False) -> Callable[["Value", Any], "Value"]:
    def apply(self: "Value", other: Any) -> "Value":
        operands = (self.like(other), self) if swapped else (self, self.like(other))
        return self.graph.node(kind, dtype or self.dtype, *operands)

    return apply


@dataclasses.dataclass(frozen=True, eq=False)
class Value:
    graph: Graph
    handle: Any  # the exporter's own
    dtype: str
    shape: tuple[Any, ...] = ()  # known only for an operator's arguments, with None for a dynamic size

    __add__, __sub__, __mul__, __truediv__ = map(_binary, ("Add", "Sub", "Mul", "Div"))
    __rsub__ = _binary("Sub", swapped=True)
    __and__, __or__ = _binary("And"), _binary("Or")
    __lt__, __gt__ = _binary("Less", "bool"), _binary("Greater", "bool")
    __eq__ = _binary("Equal", "bool")  # type: ignore[assignment]

    def __ge__(self, other: Any) -> "Value":
        if self.graph.opset < 12:
            return (self > other) | (self == other)
        return self.graph.node("GreaterOrEqual", "bool", self, self.like(other))

    def __divmod__(self, size: "Value") -> tuple["Value", "Value"]:
        """Of indices. Where `size` is 0 there are none, but onnxruntime would still refuse to divide."""
        quotient = self / (size + (size == 0).to("int64"))
        return quotient, self - quotient * size

    def __invert__(self) -> "Value":
        return self.then("Not")

    def __bool__(self) -> bool:
        raise TypeError("a value of a graph is not known until the graph runs")

    def __getitem__(self, rows: Any) -> "Value":
        return self.take(rows, 0)

    def then(self, kind: str, *others: Any, **attributes: Any) -> "Value":
        """Through a node that keeps the type."""
        return self.graph.node(kind, self.dtype, self, *others, **attributes)

    def like(self, other: Any) -> "Value":
        # With a dimension, since the exporter's optimiser drops a scalar addend that is merely near 0.
        return other if isinstance(other, Value) else self.graph.value([other], self.dtype)

    def to(self, dtype: str) -> "Value":
        if dtype == self.dtype:
            return self
        return dataclasses.replace(
            self.graph.node("Cast", dtype, self, to=TYPE_CODES[dtype]), shape=self.shape
        )

    def is_nan(self) -> "Value":
        return self.graph.node("IsNaN", "bool", self)

    def size(self, axis: int = 0) -> "Value":
        """Of shape (1,), as all counts are."""
        return self.graph.node("Shape", "int64", self)[[axis]]

    def reshape(self, *sizes: Any) -> "Value":
        """A size that may be 0 must be given as -1, since to ONNX a 0 means the size before."""
        return self.then("Reshape", self.graph.vector(*sizes))

    def unsqueeze(self, *axes: int) -> "Value":
        return self.then("Unsqueeze", axes=list(axes))

    def take(self, indices: Any, axis: int) -> "Value":
        return self.then("Gather", indices, axis=axis)

    def between(self, start: Any, stop: Any, axis: int = 0) -> "Value":
        return self.then("Slice", self.graph.vector(start), self.graph.vector(stop), [axis])

    def columns(self, count: int = 4) -> tuple["Value", ...]:
        """Along the last axis."""
        return tuple(self.take(column, -1) for column in range(count))


def concatenate(values: Sequence[Value], axis: int = 0) -> Value:
    return values[0].then("Concat", *values[1:], axis=axis) if len(values) > 1 else values[0]


def from_columns(columns: Sequence[Value]) -> Value:
    return concatenate([each.unsqueeze(-1) for each in columns], -1)


def arithmetic_type(*values: Value) -> str:
    return "float32" if all(each.dtype in NARROW_FLOATS for each in values) else "float64"


def _holds_values(given: Any) -> bool:
    return any(map(_holds_values, given)) if isinstance(given, (list, tuple)) else isinstance(given, Value)
