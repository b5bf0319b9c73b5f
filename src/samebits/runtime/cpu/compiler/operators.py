"""Operators and builtins on numbers, with the types and the results that Numba gives them."""

import functools
import operator
from typing import Any

from numba import types

from samebits.runtime.cpu.compiler.numba_parts import CONTEXT, TYPING, overload_of
from samebits.runtime.cpu.compiler.values import (
    Value,
    as_llvm,
    common_kind,
    converted,
    from_llvm,
    kind_of,
)


def apply(builder: Any, function: Any, *operands: Any) -> Any:
    is_known = all(type(each) in (int, float) for each in operands)
    if is_known or (function is operator.add and isinstance(operands[0], tuple)):
        return function(*operands)
    signature, emit = overload_of(function, tuple(map(kind_of, operands)))
    return from_llvm(builder, signature.return_type, emit(builder, _passed(builder, operands, signature)))


def call_intrinsic(builder: Any, intrinsic: Any, *operands: Any) -> Any:
    kinds = (
        types.literal(each) if intrinsic._prefer_literal and type(each) is int else kind_of(each)
        for each in operands
    )
    signature, generate = _defined(intrinsic.__wrapped__, *kinds)
    result = generate(CONTEXT, builder, signature, _passed(builder, operands, signature))
    return from_llvm(builder, signature.return_type, result)


@functools.cache
def _defined(definition: Any, *kinds: Any) -> Any:
    return definition(TYPING, *kinds)


def _passed(builder: Any, operands: tuple[Any, ...], signature: Any) -> list[Any]:
    return [as_llvm(builder, *each) for each in zip(operands, signature.args, strict=True)]


def truth(builder: Any, value: Any) -> Any:
    """A bool if it is known."""
    return converted(builder, value, types.boolean) if isinstance(value, Value) else bool(value)


def negated(builder: Any, value: Any) -> Any:
    value = truth(builder, value)
    return Value(types.boolean, builder.not_(value.llvm)) if isinstance(value, Value) else not value


def extreme(comparison: Any, builder: Any, *operands: Any) -> Any:
    """`min` or `max`. As in Python, a later one wins only if it compares so."""
    best, *others = operands[0] if len(operands) == 1 else operands
    for other in others:
        kind = common_kind([kind_of(best), kind_of(other)])
        best, other = converted(builder, best, kind), converted(builder, other, kind)
        best = Value(
            kind, builder.select(apply(builder, comparison, other, best).llvm, other.llvm, best.llvm)
        )
    return best


def widened_to(family: Any, default: Any, builder: Any, value: Any) -> Any:
    """`int` or `float`, which leave alone what is one already."""
    if isinstance(value, str):
        return float(value)
    return value if isinstance(kind_of(value), family) else converted(builder, value, default)
