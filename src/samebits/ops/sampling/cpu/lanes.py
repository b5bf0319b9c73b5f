"""Lanes at any stride, of which only the first few may exist. Addresses and strides count bytes."""

from collections.abc import Iterator
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

_INDEX = ir.IntType(32)


def _moves(builder: Any, kind: Any, address: Any, stride: Any, count: Any) -> Iterator[tuple[Any, Any]]:
    """A pointer to all the lanes, with None, if they are adjacent. Else one to each lane, with its number.

    Each comes with the builder in the branch where that holds.
    """
    size, width = stride.type(4 if kind.element == ir.FloatType() else 8), count.type(kind.count)
    whole, apart, end = (builder.append_basic_block() for _ in range(3))
    is_whole = builder.and_(builder.icmp_signed("==", stride, size), builder.icmp_signed(">=", count, width))
    builder.cbranch(is_whole, whole, apart)
    builder.position_at_end(whole)
    yield builder.inttoptr(address, kind.as_pointer()), None
    builder.branch(end)
    builder.position_at_end(apart)
    for lane in range(kind.count):
        exists = builder.append_basic_block()
        builder.cbranch(builder.icmp_signed(">", count, count.type(lane)), exists, end)
        builder.position_at_end(exists)
        yield builder.inttoptr(address, kind.element.as_pointer()), _INDEX(lane)
        address = builder.add(address, stride)
    builder.branch(end)
    builder.position_at_end(end)


@intrinsic
def read_lanes(context: Any, like: Any, address: Any, stride: Any, count: Any) -> Any:
    """`count` of them, or all, with 0 in the rest."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        kind = arguments[0].type
        builder.store(ir.Constant(kind, None), result := cgutils.alloca_once(builder, kind))
        for pointer, lane in _moves(builder, kind, *arguments[1:]):
            value = builder.load(pointer, align=1)
            builder.store(
                value if lane is None else builder.insert_element(builder.load(result), value, lane), result
            )
        return builder.load(result)

    return like(like, *[types.intp] * 3), generate


@intrinsic
def write_lanes(context: Any, lanes: Any, address: Any, stride: Any, count: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        values = arguments[0]
        for pointer, lane in _moves(builder, values.type, *arguments[1:]):
            builder.store(values if lane is None else builder.extract_element(values, lane), pointer, align=1)

    return types.void(lanes, *[types.intp] * 3), generate


@intrinsic
def is_below(context: Any, index: Any, size: Any) -> Any:
    """1 if it is, and not negative. Else 0."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.zext(builder.icmp_unsigned("<", *arguments), arguments[0].type)

    return types.intp(types.intp, types.intp), generate
