"""Lanes as wide as this processor's own registers, and partial loads and stores. No width decides a bit."""

import platform
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from samebits.runtime.cpu import cache
from samebits.runtime.cpu.simd import Lanes, call, splat

_FEATURES = cache.level().features.split(",")
_IS_ARM = platform.machine().lower() in ("aarch64", "arm64")

REGISTER_BYTES = 64 if "+avx512f" in _FEATURES else 16 if _IS_ARM else 32
REGISTERS = 16 if REGISTER_BYTES == 32 else 32

_INDEX = ir.IntType(32)


def lanes_of(number: Any, registers: int = 1) -> Lanes:
    return Lanes(number, registers * REGISTER_BYTES * 8 // number.bitwidth)


@intrinsic(prefer_literal=True)
def register(context: Any, number: Any, count: Any) -> Any:
    """A float in every lane of `count` registers."""
    lanes = lanes_of(number, count.literal_value)
    return lanes(number, count), lambda _, builder, __, values: splat(builder, values[0], lanes.width)


@intrinsic
def measures(context: Any, lanes: Any) -> Any:
    """The number of lanes, and the bytes in each."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        counts = lanes.width, lanes.element.bitwidth // 8
        return cgutils.pack_array(builder, [context.get_constant(types.intp, each) for each in counts])

    return types.UniTuple(types.intp, 2)(lanes), generate


@intrinsic
def own_registers(context: Any) -> Any:
    """Keeps the helper that calls this from being inlined, where its addresses would crowd another's loop."""
    return types.void(), lambda _, builder, *__: builder.function.attributes.add("noinline")


def _flags(builder: Any, start: Any, stop: Any, width: int) -> Any:
    numbers = ir.Constant(ir.VectorType(_INDEX, width), list(range(width)))
    start, stop = (splat(builder, builder.trunc(each, _INDEX), width) for each in (start, stop))
    return builder.and_(builder.icmp_signed(">=", numbers, start), builder.icmp_signed("<", numbers, stop))


def _masked(name: str, kind: Any) -> str:
    return f"llvm.masked.{name}.v{kind.count}{kind.element.intrinsic_name}.p0"


def load_between(builder: Any, kind: Any, address: Any, start: Any, stop: Any) -> Any:
    """The other lanes are 0, and their memory need not exist."""
    pointer, result = builder.inttoptr(address, kind.as_pointer()), cgutils.alloca_once(builder, kind)
    is_whole = builder.icmp_signed("==", builder.sub(stop, start), stop.type(kind.count))
    with builder.if_else(is_whole, likely=True) as (whole, part):
        with whole:
            builder.store(builder.load(pointer, align=1), result)
        with part:
            rest = _INDEX(1), _flags(builder, start, stop, kind.count), ir.Constant(kind, None)
            builder.store(call(builder, _masked("load", kind), kind, pointer, *rest), result)
    return builder.load(result)


def store_first(builder: Any, address: Any, value: Any, count: Any) -> None:
    pointer = builder.inttoptr(address, value.type.as_pointer())
    with builder.if_else(builder.icmp_signed(">=", count, count.type(value.type.count))) as (whole, part):
        with whole:
            builder.store(value, pointer, align=1)
        with part:
            flags = _flags(builder, count.type(0), count, value.type.count)
            call(builder, _masked("store", value.type), ir.VoidType(), value, pointer, _INDEX(1), flags)


@intrinsic
def read_between(context: Any, like: Any, address: Any, stride: Any, start: Any, stop: Any) -> Any:
    """Lanes `start` to `stop`, which lie from 0 to the width, with 0 in the rest. `stride` counts values."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        (lanes, address, stride, start, stop), size = arguments, like.element.bitwidth // 8
        kind, result = lanes.type, cgutils.alloca_once(builder, lanes.type)
        other, end = builder.append_basic_block(), builder.append_basic_block()
        switch = builder.switch(stride, other)
        for step in (1, 2):
            switch.add_case(step, block := builder.append_basic_block())
            builder.position_at_end(block)
            first, last = (builder.mul(each, each.type(step)) for each in (start, stop))
            last = builder.sub(last, last.type(step - 1))
            wide = load_between(builder, ir.VectorType(kind.element, step * kind.count), address, first, last)
            chosen = ir.Constant(ir.VectorType(_INDEX, kind.count), list(range(0, step * kind.count, step)))
            builder.store(builder.shuffle_vector(wide, wide, chosen), result)
            builder.branch(end)
        builder.position_at_end(other)
        builder.store(ir.Constant(kind, None), spare := cgutils.alloca_once(builder, kind))
        with cgutils.for_range(builder, stop, start) as loop:
            place = builder.add(address, builder.mul(loop.index, builder.mul(stride, stride.type(size))))
            value = builder.load(builder.inttoptr(place, kind.element.as_pointer()), align=1)
            builder.store(value, builder.gep(builder.bitcast(spare, kind.element.as_pointer()), [loop.index]))
        builder.store(builder.load(spare), result)
        builder.branch(end)
        builder.position_at_end(end)
        return builder.load(result)

    return like(like, *[types.intp] * 4), generate


@intrinsic
def read_first(context: Any, like: Any, address: Any, count: Any) -> Any:
    """`count` adjacent values, or as many as there are lanes, with 0 in the rest."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        (lanes, address, count), most = arguments, arguments[2].type(like.width)
        stop = builder.select(builder.icmp_signed("<", count, most), count, most)
        return load_between(builder, lanes.type, address, count.type(0), stop)

    return like(like, types.intp, types.intp), generate


@intrinsic
def write_first(context: Any, address: Any, lanes: Any, count: Any) -> Any:
    """`count` of the lanes, or all of them."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        store_first(builder, *arguments)

    return types.void(types.intp, lanes, types.intp), generate
