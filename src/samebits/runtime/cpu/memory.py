"""Reads and writes lanes by address, so that one compiled kernel serves arrays of any strides.

Addresses and strides count bytes. Whoever passes an address keeps its array alive.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from samebits.runtime.cpu.jit import inlined
from samebits.runtime.cpu.simd import Lanes, call

AHEAD = 2048  # how far to `prefetch` along a stream
_INDEX = ir.IntType(32)

View = tuple[int, ...]
"""An array's address, then its strides."""


def view(array: np.ndarray) -> View:
    return array.ctypes.data, *array.strides


@inlined
def lanes_for(count: int, width: int) -> tuple[int, int]:
    """How many of `count` items `width` lanes take, and what to multiply the strides between lanes by.

    A loop needs no tail if its last lanes overlap the ones before. Where the items are too few for that,
    each takes all the lanes, at a stride of 0.
    """
    return (width, 1) if count >= width else (1, 0)


@intrinsic(prefer_literal=True)
def zeros(context: Any, like: Any, width: Any) -> Any:
    """`width` zeros of the float type of `like`. Reads take such lanes, or a float, to name a type."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return ir.Constant(context.get_value_type(signature.return_type), None)

    return Lanes(like, width.literal_value)(like, width), generate


def _load(builder: Any, kind: Any, address: Any) -> Any:
    return builder.load(builder.inttoptr(address, kind.as_pointer()), align=1)


def _store(builder: Any, address: Any, value: Any) -> None:
    builder.store(value, builder.inttoptr(address, value.type.as_pointer()), align=1)


def _strides(builder: Any, address: Any, stride: Any, count: int) -> list[Any]:
    return [builder.add(address, builder.mul(stride, stride.type(index))) for index in range(count)]


def _is_dense(builder: Any, lanes: Lanes, stride: Any) -> Any:
    return builder.icmp_signed("==", stride, stride.type(lanes.element.bitwidth // 8))


@intrinsic
def read(context: Any, like: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _load(builder, arguments[0].type, arguments[1])

    return like(like, types.intp), generate


@intrinsic
def write(context: Any, address: Any, lanes: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        _store(builder, *arguments)

    return types.void(types.intp, lanes), generate


def start_fetching(builder: Any, address: Any) -> None:
    how = _INDEX(0), _INDEX(3), _INDEX(1)  # to read, to keep, as data
    call(builder, "llvm.prefetch.p0", ir.VoidType(), builder.inttoptr(address, cgutils.voidptr_t), *how)


@intrinsic
def prefetch(context: Any, address: Any) -> Any:
    """Start to bring `address` into the cache. It need not exist."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        start_fetching(builder, arguments[0])

    return types.void(types.intp), generate


@intrinsic
def read_spaced(context: Any, like: Any, address: Any, stride: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        lanes, address, stride = arguments
        result = cgutils.alloca_once(builder, lanes.type)
        with builder.if_else(_is_dense(builder, like, stride)) as (dense, spaced):
            with dense:
                builder.store(_load(builder, lanes.type, address), result)
            with spaced:
                for lane, source in enumerate(_strides(builder, address, stride, like.width)):
                    lanes = builder.insert_element(
                        lanes, _load(builder, lanes.type.element, source), _INDEX(lane)
                    )
                builder.store(lanes, result)
        return builder.load(result)

    return like(like, types.intp, types.intp), generate


@intrinsic
def write_spaced(context: Any, address: Any, stride: Any, lanes: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address, stride, values = arguments
        with builder.if_else(_is_dense(builder, lanes, stride)) as (dense, spaced):
            with dense:
                _store(builder, address, values)
            with spaced:
                for lane, target in enumerate(_strides(builder, address, stride, lanes.width)):
                    _store(builder, target, builder.extract_element(values, _INDEX(lane)))

    return types.void(types.intp, types.intp, lanes), generate


@intrinsic
def size_of(context: Any, lanes: Any) -> Any:
    """The bytes in one lane."""
    size = lanes.element.bitwidth // 8
    return types.intp(lanes), lambda context, *_: context.get_constant(types.intp, size)
