"""Transposes numbers, a square at a time in registers."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from samebits.runtime.cpu.jit import helper
from samebits.runtime.cpu.memory import read, size_of, write, zeros
from samebits.runtime.cpu.registers import own_registers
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


@helper
def _transpose_singly(like: Any, source: Any, target: Any, rows: int, columns: int) -> None:
    own_registers()
    size = size_of(zeros(like, 1))
    for row in range(rows):
        for column in range(columns):
            value = read(like, source[0] + row * source[1] + column * size)
            write(target[0] + column * target[1] + row * size, value)


@helper
def transpose(like: Any, source: tuple[int, int], target: tuple[int, int], rows: int, columns: int) -> None:
    """`source` and `target` are each an address, and the bytes from row to row."""
    own_registers()
    size = size_of(zeros(like, 1))
    if min(rows, columns) < WIDTH:
        _transpose_singly(like, source, target, rows, columns)
        return
    for top in range(0, rows, WIDTH):
        for left in range(0, columns, WIDTH):
            row, column = min(top, rows - WIDTH), min(left, columns - WIDTH)  # the last squares overlap
            corner = source[0] + row * source[1] + column * size
            transpose_square(like, corner, source[1], target[0] + column * target[1] + row * size, target[1])
