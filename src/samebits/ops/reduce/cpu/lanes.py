"""What the accumulators of `reduce` do to the bits of lanes."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from samebits.runtime.cpu.simd import Lanes, call, filled, splat


@intrinsic
def without_first(context: Any, values: Any, count: Any) -> Any:
    """With 0 in the first `count` lanes."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        word = ir.IntType(values.element.bitwidth)
        numbers = ir.Constant(ir.VectorType(word, values.width), list(range(values.width)))
        is_kept = builder.icmp_signed(
            ">=", numbers, splat(builder, builder.trunc(arguments[1], word), values.width)
        )
        return builder.select(is_kept, arguments[0], ir.Constant(arguments[0].type, None))

    return values(values, types.intp), generate


@intrinsic
def just_below(context: Any, sizes: Any) -> Any:
    """The float64 before each magnitude. That of 0 is a NaN."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        bits = builder.bitcast(arguments[0], ir.VectorType(ir.IntType(64), sizes.width))
        return builder.bitcast(builder.sub(bits, filled(bits, 1)), arguments[0].type)

    return sizes(sizes), generate


def _in_pairs(builder: Any, *values: Any) -> list[Any]:
    return [builder.bitcast(each, ir.VectorType(ir.IntType(16), each.type.count // 2)) for each in values]


@intrinsic
def add_pairs(context: Any, state: Any, values: Any) -> Any:
    """Adds bytes two at a time, which takes no shuffle.

    `state` holds the bits of two 16-bit sums for each pair: of the pair, which wraps, and of its upper byte.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        both, upper, pairs = _in_pairs(builder, *cgutils.unpack_tuple(builder, arguments[0]), arguments[1])
        sums = builder.add(both, pairs), builder.add(upper, builder.lshr(pairs, filled(pairs, 8)))
        return context.make_tuple(builder, state, [builder.bitcast(each, arguments[1].type) for each in sums])

    return state(state, values), generate


@intrinsic
def sum_of_pairs(context: Any, state: Any) -> Any:
    """Of the bytes that `add_pairs` took, in at most 128 steps, so that a pair's sum has 16 bits."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        both, upper = _in_pairs(builder, *cgutils.unpack_tuple(builder, arguments[0]))
        sums = builder.sub(both, builder.mul(upper, filled(upper, 255)))
        wide = builder.zext(sums, ir.VectorType(ir.IntType(32), sums.type.count))
        name = f"llvm.vector.reduce.add.v{wide.type.count}i32"
        return splat(builder, call(builder, name, wide.type.element, wide), 1)

    return Lanes(types.int32, 1)(state), generate
