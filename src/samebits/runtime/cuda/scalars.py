"""Carries floats into kernels as the bits of a float64, since Triton would round them to float32."""

import functools
import struct

import triton
import triton.language as tl

_CODECS = [(struct.Struct(f"{count}d").pack, struct.Struct(f"{count}q").unpack) for count in range(9)]


def to_bits(*values: float) -> tuple[int, ...]:
    pack, unpack = _CODECS[len(values)]
    return unpack(pack(*values))


@triton.jit
def from_bits(bits: tl.tensor, FLOAT64: tl.constexpr) -> tl.tensor:
    return bits.to(tl.int64).to(tl.float64, bitcast=True).to(tl.float64 if FLOAT64 else tl.float32)


@triton.jit
def from_bits_like(bits: tl.tensor, like: tl.tensor) -> tl.tensor:
    """In the shape of `like` too, since the interpreter cannot broadcast a comparison of two scalars."""
    return tl.broadcast(from_bits(bits, like.dtype == tl.float64), like)[0]


@functools.lru_cache(maxsize=256)
def pack_pairs(pairs: tuple[tuple[float, float], ...]) -> tuple[int, ...]:
    """A table of float32 pairs as arguments, since a copy to the device could not be captured in a graph.

    Its length is a power of two, which keeps the kernel's variants few. Give that as a constant too.
    """
    words = [struct.unpack("q", struct.pack("2f", *pair))[0] for pair in pairs]
    return (*words, *[0] * (max(16, 1 << (len(words) - 1).bit_length()) - len(words)))


@triton.jit
def look_up(table: tl.tuple, rows: tl.tensor, columns: tl.tensor, LENGTH: tl.constexpr) -> tl.tensor:
    """Values of a table that `pack_pairs` made."""
    word = tl.zeros_like(rows).to(tl.int64)
    for row in tl.static_range(LENGTH):
        word = tl.where(rows == row, table[row].to(tl.int64), word)
    return (word >> 32 * columns).to(tl.int32).to(tl.float32, bitcast=True)
