"""Sets of up to 32 things inside kernels, each an int32 with a bit for each."""

import triton
import triton.language as tl


@triton.jit
def lowest_bit(bits: tl.tensor) -> tl.tensor:
    """Its number, read from a float's exponent. Negative if there is none."""
    return ((bits & -bits).to(tl.float32).to(tl.int32, bitcast=True) >> 23 & 255) - 127


@triton.jit
def size_of(bits: tl.tensor) -> tl.tensor:
    bits = bits.to(tl.uint32)
    pairs = bits - (bits >> 1 & 0x5555_5555)
    fours = (pairs & 0x3333_3333) + (pairs >> 2 & 0x3333_3333)
    return (((fours + (fours >> 4)) & 0x0F0F_0F0F) * 0x0101_0101 >> 24).to(tl.int32)


@triton.jit
def highest_bit(bits: tl.tensor) -> tl.tensor:
    """Its number, for a positive value of up to 2^24, which a float holds exactly."""
    return (bits.to(tl.float32).to(tl.int32, bitcast=True) >> 23) - 127
