"""Lanes of integers, and floats as integers that sort like them."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from samebits.runtime.cpu.simd import Lanes, call, filled, splat


def _adding(squares: bool) -> Any:
    def define(context: Any, sums: Any, values: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            doubled = (builder.sext if values.element.signed else builder.zext)(
                arguments[1], arguments[0].type
            )
            return builder.add(arguments[0], builder.mul(doubled, doubled) if squares else doubled)

        return sums(sums, values), generate

    return intrinsic(define)


add, add_square = _adding(False), _adding(True)


@intrinsic
def sum_of(context: Any, values: Any) -> Any:
    """As one lane of twice the bits."""
    bits = 2 * values.element.bitwidth

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        doubled = ir.VectorType(ir.IntType(bits), values.width)
        extended = (builder.sext if values.element.signed else builder.zext)(arguments[0], doubled)
        total = call(builder, f"llvm.vector.reduce.add.v{values.width}i{bits}", doubled.element, extended)
        return splat(builder, total, 1)

    return Lanes(types.Integer.from_bitwidth(bits), 1)(values), generate


@intrinsic
def sortable(context: Any, values: Any) -> Any:
    """Integers as they are. A negative float's other bits flip, so -0 is below +0 and NaNs are outermost."""
    if isinstance(values.element, types.Integer):
        return values(values), lambda context, builder, signature, arguments: arguments[0]
    bits = values.element.bitwidth

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        words = builder.bitcast(arguments[0], context.get_value_type(signature.return_type))
        signs = builder.ashr(words, filled(words, bits - 1))
        return builder.xor(words, builder.lshr(signs, filled(words, 1)))

    return Lanes(types.Integer.from_bitwidth(bits), values.width)(values), generate


@intrinsic(prefer_literal=True)
def size_key(context: Any, values: Any, less: Any) -> Any:
    """The bits of float32 values with the sign shifted out, minus `less`. They sort like the magnitudes."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        words = builder.bitcast(arguments[0], context.get_value_type(signature.return_type))
        return builder.sub(builder.add(words, words), filled(words, less.literal_value))

    return Lanes(types.uint32, values.width)(values, less), generate


@intrinsic(prefer_literal=True)
def size_of_key(context: Any, keys: Any, less: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        words = builder.add(arguments[0], filled(arguments[0], less.literal_value))
        return builder.bitcast(
            builder.lshr(words, filled(words, 1)), context.get_value_type(signature.return_type)
        )

    return Lanes(types.float32, keys.width)(keys, less), generate


@intrinsic
def multiply(context: Any, a: Any, b: Any) -> Any:
    return a(a, b), lambda _, builder, __, pair: builder.mul(*pair)


@intrinsic
def less(context: Any, a: Any, b: Any) -> Any:
    return Lanes(types.boolean, a.width)(a, b), lambda _, builder, __, pair: builder.icmp_signed("<", *pair)


@intrinsic
def least(context: Any, values: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        name = f"llvm.vector.reduce.smin.v{values.width}i{values.element.bitwidth}"
        return call(builder, name, arguments[0].type.element, arguments[0])

    return values.element(values), generate


@intrinsic
def count(context: Any, flags: Any) -> Any:
    """How many are true."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.ctpop(
            builder.zext(builder.bitcast(arguments[0], ir.IntType(flags.width)), ir.IntType(64))
        )

    return types.int64(flags), generate
