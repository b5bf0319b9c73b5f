"""Indexing, views and allocation. An index is not checked, and a signed one may count from the end."""

import functools
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
from llvmlite import ir
from numba import from_dtype, types
from numba.np.numpy_support import as_dtype

from samebits.runtime.cpu.compiler.numba_parts import CONTEXT, COUNTING
from samebits.runtime.cpu.compiler.values import (
    DATA,
    INTP,
    ITEMSIZE,
    MEMINFO,
    SHAPE,
    SIZE,
    STRIDES,
    Array,
    KernelError,
    Value,
    as_llvm,
    from_llvm,
    kind_of,
)

_ALIGNMENT = 32
_BYTE = ir.IntType(8)


def constant(builder: Any, array: np.ndarray) -> Array:
    kind = types.Array(from_dtype(array.dtype), array.ndim, "C", readonly=True)
    return from_llvm(builder, kind, CONTEXT.make_constant_array(builder, kind, array))


def attribute(builder: Any, array: Array, name: str) -> Any:
    match name:
        case "shape":
            return tuple(Value(types.intp, each) for each in array.shape)
        case "strides":
            return tuple(Value(types.intp, _stride(builder, array, axis)) for axis in range(array.kind.ndim))
        case "size":
            return Value(types.intp, builder.extract_value(array.llvm, SIZE))
        case "ndim":
            return array.kind.ndim
        case "dtype":
            return as_dtype(array.kind.dtype)
        case "itemsize":
            return _itemsize(array.kind)
        case "ctypes":
            return SimpleNamespace(data=Value(types.uintp, builder.ptrtoint(array.data, INTP)))
    raise KernelError(f"arrays have no {name} here")


def _itemsize(kind: Any) -> int:
    return as_dtype(kind.dtype).itemsize


def _stride(builder: Any, array: Array, axis: int) -> Any:
    return builder.extract_value(array.llvm, [STRIDES, axis])


def get(builder: Any, array: Array, indices: tuple[Any, ...]) -> Any:
    """An item, or a view."""
    if len(indices) == array.kind.ndim and not any(isinstance(each, slice) for each in indices):
        item = CONTEXT.unpack_value(builder, array.kind.dtype, _item_at(builder, array, indices))
        return Value(array.kind.dtype, item)
    starts, shape, strides = [], [], []
    for axis, length in enumerate(array.shape):
        index = indices[axis] if axis < len(indices) else slice(None)
        if not isinstance(index, slice):
            starts.append(_position(builder, index, length))
            continue
        start = INTP(0) if index.start is None else _bound(builder, index.start, length)
        if index.stop is not None:
            length = _bound(builder, index.stop, length)
        if index.start is not None:
            length = _at_least_zero(builder, builder.sub(length, start))
        starts.append(start)
        shape.append(length)
        strides.append(_stride(builder, array, axis))
    is_contiguous = array.kind.layout == "C" and not any(isinstance(each, slice) for each in indices[:-1])
    kind = array.kind.copy(ndim=len(shape), layout="C" if is_contiguous else "A")
    return _view(builder, array, kind, _address(builder, array, starts), shape, strides)


def put(builder: Any, array: Array, indices: tuple[Any, ...], value: Any) -> None:
    if len(indices) != array.kind.ndim or any(isinstance(each, slice) for each in indices):
        raise KernelError("only single items can be assigned")
    if not array.kind.mutable:
        raise KernelError("the array is read-only")
    item = as_llvm(builder, value, array.kind.dtype)
    CONTEXT.pack_value(builder, array.kind.dtype, item, _item_at(builder, array, indices))


def _item_at(builder: Any, array: Array, indices: tuple[Any, ...]) -> Any:
    positions = [_position(builder, *each) for each in zip(indices, array.shape, strict=True)]
    return _address(builder, array, positions)


def _position(builder: Any, index: Any, length: Any) -> Any:
    if type(index) is int:
        return INTP(index) if index >= 0 else builder.add(length, INTP(index))
    kind = kind_of(index)
    if not isinstance(kind, types.Integer):
        raise KernelError(f"an index must be an integer, and is {kind}")
    position = as_llvm(builder, index, types.intp)
    if not kind.signed:
        return position
    return builder.select(
        builder.icmp_signed("<", position, INTP(0)), builder.add(position, length), position
    )


def _bound(builder: Any, index: Any, length: Any) -> Any:
    position = _at_least_zero(builder, _position(builder, index, length))
    return builder.select(builder.icmp_signed("<", position, length), position, length)


def _at_least_zero(builder: Any, number: Any) -> Any:
    return builder.select(builder.icmp_signed("<", number, INTP(0)), INTP(0), number)


def _address(builder: Any, array: Array, positions: Sequence[Any]) -> Any:
    if array.kind.layout == "C":
        offset = positions[0]
        for position, length in zip(positions[1:], array.shape[1:], strict=True):
            offset = builder.add(builder.mul(offset, length), position)
        return builder.gep(array.data, [offset])
    steps = (builder.mul(each, _stride(builder, array, axis)) for axis, each in enumerate(positions))
    first = builder.bitcast(array.data, _BYTE.as_pointer())
    return builder.bitcast(builder.gep(first, [functools.reduce(builder.add, steps)]), array.data.type)


def _view(
    builder: Any, of: Array, kind: Any, data: Any, shape: list[Any], strides: list[Any] | None
) -> Array:
    return _assembled(builder, kind, builder.extract_value(of.llvm, MEMINFO), data, shape, strides)


def _assembled(
    builder: Any, kind: Any, meminfo: Any, data: Any, shape: list[Any], strides: list[Any] | None
) -> Array:
    if strides is None:
        strides = [INTP(_itemsize(kind))]
        for length in shape[:0:-1]:
            strides.insert(0, builder.mul(strides[0], length))
    whole = ir.Constant(CONTEXT.get_value_type(kind), None)
    data = builder.bitcast(data, CONTEXT.get_data_type(kind.dtype).as_pointer())
    size = functools.reduce(builder.mul, shape)
    for place, field in (MEMINFO, meminfo), (SIZE, size), (ITEMSIZE, INTP(_itemsize(kind))), (DATA, data):
        whole = builder.insert_value(whole, field, place)
    for axis, (length, stride) in enumerate(zip(shape, strides, strict=True)):
        whole = builder.insert_value(whole, length, [SHAPE, axis])
        whole = builder.insert_value(whole, stride, [STRIDES, axis])
    return Array(kind, whole, data, shape)


def reshape(builder: Any, array: Array, *lengths: Any) -> Array:
    """To lengths that hold as many items, or to -1 alone."""
    if array.kind.layout != "C":
        raise KernelError("only contiguous arrays can be reshaped")
    lengths = (attribute(builder, array, "size"),) if lengths == (-1,) else lengths
    shape = [as_llvm(builder, each, types.intp) for each in lengths]
    return _view(builder, array, array.kind.copy(ndim=len(shape)), array.data, shape, None)


def view(builder: Any, value: Any, dtype: Any) -> Value:
    """The same bytes as another type: those of a number, or of a contiguous vector."""
    number = from_dtype(np.dtype(dtype))
    if not isinstance(value, Array):
        return Value(number, builder.bitcast(value.llvm, CONTEXT.get_value_type(number)))
    if (value.kind.ndim, value.kind.layout) != (1, "C"):
        raise KernelError("only contiguous vectors can be viewed as another type")
    kind = value.kind.copy(dtype=number)
    length = builder.udiv(builder.mul(value.shape[0], INTP(_itemsize(value.kind))), INTP(_itemsize(kind)))
    return _view(builder, value, kind, value.data, [length], None)


def empty(builder: Any, lengths: Any, dtype: Any = np.float64) -> Array:
    """The caller owns it."""
    shape = [
        as_llvm(builder, each, types.intp) for each in (lengths if type(lengths) is tuple else (lengths,))
    ]
    kind = types.Array(from_dtype(np.dtype(dtype)), len(shape), "C")
    size, is_bad = INTP(_itemsize(kind)), ir.IntType(1)(0)
    for length in shape:
        product = builder.smul_with_overflow(size, length)
        is_bad = builder.or_(is_bad, builder.icmp_signed("<", length, INTP(0)))
        size, is_bad = (
            builder.extract_value(product, 0),
            builder.or_(is_bad, builder.extract_value(product, 1)),
        )
    with builder.if_then(is_bad, likely=False):
        CONTEXT.call_conv.return_user_exc(builder, ValueError, ("a kernel asked for an impossible array",))
    meminfo = COUNTING.nrt.meminfo_alloc_aligned(builder, size, _ALIGNMENT)
    return _assembled(builder, kind, meminfo, COUNTING.nrt.meminfo_data(builder, meminfo), shape, None)
