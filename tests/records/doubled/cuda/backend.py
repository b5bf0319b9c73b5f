"""`doubled` on a GPU."""

import triton.language as tl
from samebits.ops.doubled import formulas

from samebits.runtime.cuda.formulas import compiled
from samebits.runtime.cuda.inputs import read_number
from samebits.runtime.cuda.launch import Kernel, blocks
from samebits.runtime.cuda.outputs import write_number

BLOCK = 256

_twice = compiled(formulas.twice)


def doubled(values):
    result, count = values.new_empty(values.shape), len(values)
    _fill.launch((blocks(count, BLOCK), 1), 4, (result, values), (count, values.stride(0)), (BLOCK,))
    return result


@Kernel
def _fill(result, values, count, stride, BLOCK: tl.constexpr):
    places = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    write_number(
        result + places, _twice(read_number(values + places * stride, places < count)), places < count
    )
