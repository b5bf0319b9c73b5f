"""Reads the caller's tensors inside kernels, whatever their type and strides, so that none is copied."""

import triton
import triton.language as tl

from samebits.formulas import order
from samebits.runtime.cuda.formulas import compiled

_float32_key, _float64_key = map(compiled, (order.float32_key, order.float64_key))
_int64_key, _uint64_key = map(compiled, (order.int64_key, order.uint64_key))


@triton.jit
def read_number(addresses: tl.tensor, mask: tl.tensor) -> tl.tensor:
    """16-bit floats are widened to float32."""
    if addresses.dtype.element_ty == tl.bfloat16:  # by bits: the interpreter's cast loses subnormals
        bits = tl.load(addresses.to(tl.pointer_type(tl.uint16)), mask, 0)
        value = (bits.to(tl.uint32) << 16).to(tl.float32, bitcast=True)
    elif addresses.dtype.element_ty == tl.float16:
        value = tl.load(addresses, mask, 0).to(tl.float32)
    else:
        value = tl.load(addresses, mask, 0)
    return value


@triton.jit
def read_coordinates(
    boxes: tl.tensor,
    rows: tl.tensor,
    box_stride: tl.tensor,
    stride: tl.tensor,
    mask: tl.tensor,
    FLOAT64: tl.constexpr,
) -> tl.tuple:
    """`stride` is the distance between a box's numbers."""
    first = boxes + rows * box_stride
    number: tl.constexpr = tl.float64 if FLOAT64 else tl.float32
    a = read_number(first, mask).to(number)
    b = read_number(first + stride, mask).to(number)
    c = read_number(first + 2 * stride, mask).to(number)
    d = read_number(first + 3 * stride, mask).to(number)
    return a, b, c, d


@triton.jit
def read_key(values: tl.tensor, rows: tl.tensor, stride: tl.tensor, mask: tl.tensor) -> tl.tensor:
    return key_of(read_number(values + rows * stride, mask))


@triton.jit
def worst_key(like: tl.tensor) -> tl.tensor:
    return tl.full((), 0x7FFF_FFFF if like.dtype == tl.int32 else 0x7FFF_FFFF_FFFF_FFFF, like.dtype)


@triton.jit
def key_of(value: tl.tensor) -> tl.tensor:
    """The keys of `formulas.order`: int32 for float32, else int64."""
    if value.dtype == tl.float32:
        key = _float32_key(value.to(tl.int32, bitcast=True))
    elif value.dtype == tl.float64:
        key = _float64_key(value.to(tl.int64, bitcast=True))
    elif value.dtype == tl.uint64:
        key = _uint64_key(value.to(tl.int64, bitcast=True))
    else:
        key = _int64_key(value.to(tl.int64))
    return key


@triton.jit
def passes(key: tl.tensor, passing: tl.tuple) -> tl.tensor:
    """`passing` has the ends of a `KeyRange`."""
    return (key >= passing.first) & (key <= passing.last)


@triton.jit
def hashed(key: tl.tensor, BITS: tl.constexpr) -> tl.tensor:
    """Fibonacci hashing, which spreads consecutive labels evenly."""
    return (key.to(tl.int64) * 0x61C8_8646_80B5_83EB >> (64 - BITS)).to(tl.int32) & (2**BITS - 1)
