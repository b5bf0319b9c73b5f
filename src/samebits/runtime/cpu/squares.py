"""Transposes a square of numbers in registers."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from samebits.runtime.cpu.simd import WIDTH

_HALF = WIDTH // 2
_JOINED = list(range(WIDTH))
# Each stays within the halves of a register, where shuffles are quickest.
_SINGLES = [0, 8, 1, 9, 4, 12, 5, 13], [2, 10, 3, 11, 6, 14, 7, 15]
_PAIRS = [0, 1, 8, 9, 4, 5, 12, 13], [2, 3, 10, 11, 6, 7, 14, 15]


@intrinsic
def transpose_square(
    context: Any, like: Any, source: Any, source_stride: Any, target: Any, target_stride: Any
) -> Any:
    """Copy `WIDTH` rows of `WIDTH` numbers, turning rows into columns. The strides lead from row to row."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        number, source, source_stride, target, target_stride = arguments

        def place(start: Any, stride: Any, row: int, width: int) -> Any:
            address = builder.add(start, builder.mul(stride, stride.type(row)))
            return builder.inttoptr(address, ir.VectorType(number.type, width).as_pointer())

        def half_of(row: int, side: int) -> Any:
            first = place(source, source_stride, row, _HALF)
            return builder.load(builder.gep(first, [ir.IntType(32)(side)]), align=1)

        def shuffled(a: Any, b: Any, lanes: list[int]) -> Any:
            return builder.shuffle_vector(a, b, ir.Constant(ir.VectorType(ir.IntType(32), WIDTH), lanes))

        columns: list[Any] = []
        for side in (0, 1):
            a, b, c, d = (
                shuffled(half_of(row, side), half_of(row + _HALF, side), _JOINED) for row in range(_HALF)
            )
            for singles in _SINGLES:
                columns += [
                    shuffled(shuffled(a, b, singles), shuffled(c, d, singles), pairs) for pairs in _PAIRS
                ]
        for row, values in enumerate(columns):
            builder.store(values, place(target, target_stride, row, WIDTH), align=1)

    return types.void(like, types.intp, types.intp, types.intp, types.intp), generate
