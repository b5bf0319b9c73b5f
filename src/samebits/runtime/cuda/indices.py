"""Index arithmetic in 32 bits, and offsets in 64. A GPU cannot divide integers, so it multiplies instead."""

import triton
import triton.language as tl


def reciprocal(number: int) -> int:
    """What `quotient` takes for a divisor under 2^31: a multiplier, above six bits of shift."""
    shift = (max(number, 1) - 1).bit_length()
    return (2 ** (32 + shift) // max(number, 1) + 1 - 2**32) << 6 | shift


@triton.jit
def quotient(value: tl.tensor, by: tl.tensor) -> tl.tensor:
    """Of an int32 that is not negative, by Granlund and Montgomery's method."""
    by, value = by.to(tl.int64), value.to(tl.uint32)
    high = (value.to(tl.uint64) * (by >> 6).to(tl.uint32).to(tl.uint64) >> 32).to(tl.uint32)
    return ((high + value) >> (by & 63).to(tl.uint32)).to(tl.int32)


@triton.jit
def narrow(count: tl.tensor) -> tl.tensor:
    return count.to(tl.int32)


@triton.jit
def offset(index: tl.tensor, stride: tl.tensor) -> tl.tensor:
    return tl.cast(index, tl.int64) * stride


@triton.jit
def split(index: tl.tensor, size: tl.tensor, per_size: tl.tensor) -> tl.tuple:
    """Quotient and remainder."""
    high = quotient(index, per_size)
    return high, index - high * narrow(size)


@triton.jit
def is_below(index: tl.tensor, size: tl.tensor) -> tl.tensor:
    """And not negative."""
    return index.to(tl.uint32) < size.to(tl.uint32)
