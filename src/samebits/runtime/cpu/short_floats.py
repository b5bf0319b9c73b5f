"""Lanes of 16-bit floats, which kernels hold as uint16. Each conversion is IEEE's, so all agree."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from samebits.runtime.cpu import cache
from samebits.runtime.cpu.registers import REGISTER_BYTES
from samebits.runtime.cpu.simd import Lanes, filled

# Arm always has it. Any other processor would need a function that no library lends, so there NumPy converts.
HAS_FLOAT16 = "+f16c" in cache.level().features.split(",") or REGISTER_BYTES == 16


def _vector(element: Any, like: Any) -> Any:
    return ir.VectorType(element, like.type.count)


@intrinsic
def from_float16(context: Any, bits: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        halves = builder.bitcast(arguments[0], _vector(ir.HalfType(), arguments[0]))
        return builder.fpext(halves, _vector(ir.FloatType(), halves))

    return Lanes(types.float32, bits.width)(bits), generate


@intrinsic
def to_float16(context: Any, values: Any) -> Any:
    """From float32."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        halves = builder.fptrunc(arguments[0], _vector(ir.HalfType(), arguments[0]))
        return builder.bitcast(halves, _vector(ir.IntType(16), halves))

    return Lanes(types.uint16, values.width)(values), generate


@intrinsic
def from_bfloat16(context: Any, bits: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        words = builder.zext(arguments[0], _vector(ir.IntType(32), arguments[0]))
        return builder.bitcast(builder.shl(words, filled(words, 16)), _vector(ir.FloatType(), words))

    return Lanes(types.float32, bits.width)(bits), generate


@intrinsic
def to_bfloat16(context: Any, values: Any) -> Any:
    """From float32, whose only NaN is the quiet one."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        bits = builder.bitcast(arguments[0], _vector(ir.IntType(32), arguments[0]))
        is_odd = builder.and_(builder.lshr(bits, filled(bits, 16)), filled(bits, 1))
        raised = builder.add(builder.add(bits, filled(bits, 0x7FFF)), is_odd)
        return builder.trunc(builder.lshr(raised, filled(bits, 16)), _vector(ir.IntType(16), bits))

    return Lanes(types.uint16, values.width)(values), generate
