"""Translates expressions."""

import ast
import builtins
import functools
import operator
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any

import numpy as np
from numba import from_dtype, types
from numba.core.extending import _Intrinsic
from numba.np.numpy_support import as_dtype

from samebits.runtime.cpu.compiler import arrays, filling, operators
from samebits.runtime.cpu.compiler.operators import apply, negated, truth
from samebits.runtime.cpu.compiler.ownership import Holders
from samebits.runtime.cpu.compiler.values import (
    Array,
    KernelError,
    Numbered,
    Range,
    Value,
    converted,
    is_number,
    kind_of,
    merged,
)

OPERATORS: dict[type, Any] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.LShift: operator.lshift,
    ast.RShift: operator.rshift,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.BitXor: operator.xor,
    ast.USub: operator.neg,
    ast.Invert: operator.invert,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}


def _range(_: Any, *bounds: Any) -> Range:
    return (
        Range(*bounds)
        if bounds[1:]
        else Range(np.uint64(0) if kind_of(*bounds) is types.uint64 else 0, *bounds)
    )


def _length(_: Any, of: Any) -> Any:
    if isinstance(of, (Range, Numbered)):
        raise KernelError("only arrays and tuples have a length here")
    return Value(types.intp, of.shape[0]) if isinstance(of, Array) else len(of)


_BUILTINS: dict[Any, Callable[..., Any]] = {
    min: functools.partial(operators.extreme, operator.lt),
    max: functools.partial(operators.extreme, operator.gt),
    int: functools.partial(operators.widened_to, types.Integer, types.intp),
    float: functools.partial(operators.widened_to, types.Float, types.float64),
    bool: truth,
    range: _range,
    enumerate: lambda _, items: Numbered(items),
    len: _length,
    type: lambda _, number: as_dtype(kind_of(number)).type,
}
_FILLING = {np.full: filling.full, np.zeros: filling.zeros, np.arange: filling.arange}

Thunk = Callable[[], Any]


class Expressions:
    """Each method is named after the node that it takes."""

    def __init__(self, function: FunctionType, builder: Any, call: Callable[..., tuple[Any, bool]]) -> None:
        self.builder, self.holders, self._call = builder, Holders(), call
        self.variables: dict[str, Any] = {}
        cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
        self._scopes = (
            {name: cell.cell_contents for name, cell in cells},
            function.__globals__,
            vars(builtins),
        )
        self._locals = function.__code__.co_varnames

    def visit(self, node: ast.AST) -> Any:
        method = getattr(self, type(node).__name__, None)
        if method is None:
            raise KernelError(f"kernels have no {type(node).__name__}")
        return method(node)

    def Constant(self, node: ast.Constant) -> Any:
        return node.value

    def Name(self, node: ast.Name) -> Any:
        for scope in (self.variables,) if node.id in self._locals else self._scopes:
            if node.id in scope:
                return self._known(scope[node.id])
        raise KernelError(f"{node.id} has no value, or no one type, on some way here")

    def _known(self, value: Any) -> Any:
        return arrays.constant(self.builder, value) if isinstance(value, np.ndarray) else value

    def Attribute(self, node: ast.Attribute) -> Any:
        owner = self.visit(node.value)
        if not isinstance(owner, Value):
            return self._known(getattr(owner, node.attr))
        if node.attr in ("reshape", "view"):
            return functools.partial(getattr(arrays, node.attr), self.builder, owner)
        if node.attr == "copy":
            return functools.partial(self.call, filling.copy, owner)
        if not isinstance(owner, Array):
            raise KernelError(f"numbers have no {node.attr} here")
        return arrays.attribute(self.builder, owner, node.attr)

    def Tuple(self, node: ast.Tuple) -> tuple[Any, ...]:
        return self.members(node.elts)

    def members(self, nodes: Sequence[ast.expr]) -> tuple[Any, ...]:
        members: list[Any] = []
        for each in nodes:
            members += self.visit(each.value) if isinstance(each, ast.Starred) else [self.visit(each)]
        return tuple(members)

    def Slice(self, node: ast.Slice) -> slice:
        if node.step:
            raise KernelError("slices have no step here")
        return slice(*(each and self.visit(each) for each in (node.lower, node.upper)))

    def Subscript(self, node: ast.Subscript) -> Any:
        return self.item(self.visit(node.value), self.visit(node.slice))

    def item(self, owner: Any, index: Any) -> Any:
        if isinstance(owner, Array):
            return arrays.get(self.builder, owner, index if isinstance(index, tuple) else (index,))
        return (
            apply(self.builder, operator.getitem, owner, index) if isinstance(index, Value) else owner[index]
        )

    def BinOp(self, node: ast.BinOp) -> Any:
        return apply(self.builder, OPERATORS[type(node.op)], self.visit(node.left), self.visit(node.right))

    def UnaryOp(self, node: ast.UnaryOp) -> Any:
        if isinstance(node.op, ast.Not):
            return negated(self.builder, self.visit(node.operand))
        return apply(self.builder, OPERATORS[type(node.op)], self.visit(node.operand))

    def Compare(self, node: ast.Compare) -> Any:
        def from_on(place: int, left: Any) -> Any:
            right, comparison = self.visit(node.comparators[place]), node.ops[place]
            if isinstance(comparison, (ast.Is, ast.IsNot)):
                holds = (left is right) is isinstance(comparison, ast.Is)
            else:
                holds = apply(self.builder, OPERATORS[type(comparison)], left, right)
            if place + 1 == len(node.ops):
                return holds
            return self._either(holds, lambda: from_on(place + 1, right), lambda: False)

        return from_on(0, self.visit(node.left))

    def BoolOp(self, node: ast.BoolOp) -> Any:
        def from_on(place: int) -> Any:
            value = self.visit(node.values[place])
            if place + 1 == len(node.values):
                return value
            ways = (lambda: from_on(place + 1)), (lambda: value)
            return self._either(value, *ways if isinstance(node.op, ast.And) else reversed(ways))

        return from_on(0)

    def IfExp(self, node: ast.IfExp) -> Any:
        ways = (lambda: self.visit(node.body)), (lambda: self.visit(node.orelse))
        return self._either(self.visit(node.test), *ways)

    def _either(self, condition: Any, if_true: Thunk, if_false: Thunk) -> Any:
        builder, arrivals = self.builder, []
        condition = truth(builder, condition)
        if not isinstance(condition, Value):
            return if_true() if condition else if_false()
        *ways, after = (builder.append_basic_block() for _ in range(3))
        builder.cbranch(condition.llvm, *ways)
        for block, way in zip(ways, (if_true, if_false), strict=True):
            builder.position_at_end(block)
            value = way()
            arrivals.append((builder.block, value))
            builder.branch(after)
        builder.position_at_end(after)
        return merged(builder, arrivals)

    def Call(self, node: ast.Call) -> Any:
        if node.keywords:
            raise KernelError("kernels pass no keywords")
        return self.call(self.visit(node.func), *self.members(node.args))

    def call(self, function: Any, *arguments: Any) -> Any:
        builder, function = self.builder, _FILLING.get(function, function)
        if isinstance(function, _Intrinsic):
            return operators.call_intrinsic(builder, function, *arguments)
        if function in _BUILTINS:
            return _BUILTINS[function](builder, *arguments)
        if isinstance(function, type) and issubclass(function, np.generic):
            return converted(builder, arguments[0], from_dtype(np.dtype(function)))
        if isinstance(function, functools.partial) or hasattr(function, "_fields"):
            return function(*arguments)
        if function is np.empty_like:
            return self.call(
                np.empty, *(arrays.attribute(builder, arguments[0], each) for each in ("shape", "dtype"))
            )
        if function is np.empty:
            result, is_owned = arrays.empty(builder, *arguments), True
        elif hasattr(function, "py_func") or getattr(function, "__module__", None) == filling.__name__:
            result, is_owned = self._call(builder, function, arguments)
        elif all(map(is_number, arguments)):
            return apply(builder, function, *arguments)
        else:
            raise KernelError(f"kernels cannot call {function}")
        if is_owned:
            self.holders.hold(builder, result)
        return result
