"""Moves numbers between lanes."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from samebits.runtime.cpu.simd import WIDTH

_INDEX = ir.IntType(32)


def _shuffled(builder: Any, first: Any, second: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(_INDEX, len(lanes)), lanes))


@intrinsic
def chosen(context: Any, table: Any, places: Any) -> Any:
    """For each lane of `places`, that lane of `table`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        result = arguments[0]
        for lane in map(_INDEX, range(table.width)):
            value = builder.extract_element(arguments[0], builder.extract_element(arguments[1], lane))
            result = builder.insert_element(result, value, lane)
        return result

    return table(table, places), generate


@intrinsic
def columns_at(context: Any, like: Any, addresses: Any) -> Any:
    """From four numbers at each of `WIDTH` addresses, a register of the first, of the second and so on."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        four = ir.VectorType(arguments[0].type.element, 4).as_pointer()
        places = cgutils.unpack_tuple(builder, arguments[1])
        rows = [builder.load(builder.inttoptr(each, four), align=1) for each in places]
        a, b, c, d = (_shuffled(builder, rows[row], rows[row + 4], list(range(WIDTH))) for row in range(4))
        results = []
        for half in (0, 2):
            zipped = [lane + half for lane in (0, 8, 1, 9, 4, 12, 5, 13)]
            upper, lower = _shuffled(builder, a, b, zipped), _shuffled(builder, c, d, zipped)
            for pair in (0, 2):
                results.append(
                    _shuffled(builder, upper, lower, [n + pair for n in (0, 1, 8, 9, 4, 5, 12, 13)])
                )
        return context.make_tuple(builder, signature.return_type, results)

    return types.UniTuple(like, 4)(like, types.UniTuple(types.intp, WIDTH)), generate
