"""Sets of numbers as the bits of int64 words, and the way there from lanes."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from samebits.runtime.cpu.jit import inlined

_WORD = ir.IntType(64)


@intrinsic
def bits_of(context: Any, lanes: Any) -> Any:
    """A bit for each of up to 64 flags or integers, set where that is not 0."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        flags = builder.icmp_unsigned("!=", arguments[0], ir.Constant(arguments[0].type, None))
        return builder.zext(builder.bitcast(flags, ir.IntType(lanes.width)), _WORD)

    return types.int64(lanes), generate


@intrinsic
def without(context: Any, lanes: Any, others: Any) -> Any:
    return lanes(lanes, others), lambda _, builder, __, pair: builder.and_(pair[0], builder.not_(pair[1]))


@intrinsic
def size_of(context: Any, word: Any) -> Any:
    return types.int64(types.int64), lambda _, builder, __, arguments: builder.ctpop(arguments[0])


@intrinsic
def first_of(context: Any, word: Any) -> Any:
    """The word must not be 0."""
    return types.int64(types.int64), lambda _, builder, __, words: builder.cttz(words[0], ir.IntType(1)(1))


@inlined
def has(words: np.ndarray, number: Any) -> Any:
    """1 or 0."""
    return words[np.uint64(number >> 6)] >> (number & 63) & 1


@inlined
def add(words: np.ndarray, first: Any, bits: Any) -> None:
    """`bits` stand for the numbers from `first` on, which lie in one word."""
    words[np.uint64(first >> 6)] |= bits << (first & 63)


@inlined
def remove(words: np.ndarray, first: Any, bits: Any) -> None:
    words[np.uint64(first >> 6)] &= ~(bits << (first & 63))
