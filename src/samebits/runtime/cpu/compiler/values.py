"""What an expression stands for while it is translated.

Whatever is known by then is the Python object itself: a number, None, a module, a function. A tuple is a
tuple, of such things. Only what must wait for the call is a `Value`.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import typeof, types
from numba.core.extending import _Intrinsic
from numba.extending import models, register_model

from samebits.runtime.cpu.compiler.numba_parts import CONTEXT, TYPING

INTP = CONTEXT.get_value_type(types.intp)
MEMINFO, _PARENT, SIZE, ITEMSIZE, DATA, SHAPE, STRIDES = range(7)  # the fields of Numba's arrays


class KernelError(Exception):
    """A kernel uses Python that cannot be translated."""


class Value:
    def __init__(self, kind: Any, llvm: Any) -> None:
        self.kind, self.llvm = kind, llvm


class Array(Value):
    def __init__(self, kind: Any, llvm: Any, data: Any, shape: Sequence[Any]) -> None:
        super().__init__(kind, llvm)
        self.data, self.shape = data, shape


class Constant(types.Dummy):
    """The type of an argument that a helper is compiled for, such as another helper."""

    def __init__(self, value: Any) -> None:
        self.value = value
        super().__init__(f"samebits.Constant({id(value)})")


register_model(Constant)(models.OpaqueModel)


class Range(NamedTuple):
    start: Any
    stop: Any
    step: Any = 1


class Numbered(NamedTuple):
    """What `enumerate` gives."""

    items: Any


def is_number(value: Any) -> bool:
    return isinstance(value, (Value, int, float, np.number, np.bool_)) and not isinstance(value, Array)


def kind_of(value: Any) -> Any:
    if isinstance(value, Value):
        return value.kind
    if isinstance(value, tuple):
        return types.BaseTuple.from_types(list(map(kind_of, value)), type(value))
    if value is None or is_number(value):
        return typeof(value)
    if isinstance(value, (type, np.dtype, _Intrinsic)) or hasattr(value, "py_func"):
        return Constant(value)
    raise KernelError(f"kernels cannot pass on a {type(value).__name__}")


def as_llvm(builder: Any, value: Any, kind: Any) -> Any:
    """`value`, converted to `kind`."""
    if isinstance(value, Value):
        return value.llvm if value.kind is kind else CONTEXT.cast(builder, value.llvm, value.kind, kind)
    if isinstance(value, tuple):
        members = [as_llvm(builder, *each) for each in zip(value, kind, strict=True)]
        return CONTEXT.make_tuple(builder, kind, members)
    if not is_number(value):
        return CONTEXT.get_dummy_value()
    own = typeof(value)
    return as_llvm(builder, Value(own, CONTEXT.get_constant(own, value)), types.unliteral(kind))


def from_llvm(builder: Any, kind: Any, llvm: Any) -> Any:
    if isinstance(kind, types.BaseTuple):
        members = [from_llvm(builder, each, builder.extract_value(llvm, at)) for at, each in enumerate(kind)]
        return like_tuple(getattr(kind, "instance_class", tuple), members)
    if isinstance(kind, types.Array):
        shape = [builder.extract_value(llvm, [SHAPE, axis]) for axis in range(kind.ndim)]
        return Array(kind, llvm, builder.extract_value(llvm, DATA), shape)
    if isinstance(kind, Constant):
        return kind.value
    return None if kind is types.none else Value(kind, llvm)


def like_tuple(form: Any, members: Sequence[Any]) -> Any:
    return tuple(members) if form is tuple else form(*members)


def converted(builder: Any, value: Any, kind: Any) -> Value:
    return Value(kind, as_llvm(builder, value, kind))


def common_kind(kinds: Sequence[Any]) -> Any:
    """As Numba unifies them, or None."""
    if all(each is kinds[0] for each in kinds):
        return kinds[0]
    common = TYPING.unify_types(*kinds)
    return None if isinstance(common, types.Optional) else common


def arrays_in(value: Any) -> Iterator[Array]:
    if isinstance(value, Array):
        yield value
    elif isinstance(value, tuple):
        for each in value:
            yield from arrays_in(each)


def merged(builder: Any, arrivals: Sequence[tuple[Any, Any]]) -> Any:
    """One value for several, each with the block that it comes from. Raises `KernelError` if none fits."""
    values = [value for _, value in arrivals]
    first = values[0]
    if all(each is first for each in values):
        return first
    if all(
        type(each) is type(first) and isinstance(each, tuple) and len(each) == len(first) for each in values
    ):
        columns = ([(block, value[at]) for block, value in arrivals] for at in range(len(first)))
        return like_tuple(type(first), [merged(builder, each) for each in columns])
    kind = common_kind(list(map(kind_of, values)))
    if kind is None:
        raise KernelError(f"no type holds all of {list(map(kind_of, values))}")
    phi = new_phi(builder, kind)
    for block, value in arrivals:
        arrive(phi, kind, block, value)
    return from_llvm(builder, kind, phi)


def new_phi(builder: Any, kind: Any) -> Any:
    builder.position_at_start(builder.block)
    phi = builder.phi(CONTEXT.get_value_type(kind))
    builder.position_at_end(builder.block)
    return phi


def arrive(phi: Any, kind: Any, block: Any, value: Any) -> None:
    """`block` already ends in its jump."""
    builder = ir.IRBuilder()
    builder.position_before(block.terminator)
    phi.add_incoming(as_llvm(builder, value, kind), block)
