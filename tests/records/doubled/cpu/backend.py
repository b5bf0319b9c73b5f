"""`doubled` on the CPU."""

import numpy as np
from samebits.ops.doubled import formulas

from samebits.runtime.cpu import simd
from samebits.runtime.cpu.formulas import compiled
from samebits.runtime.cpu.jit import kernel, plain

_twice = compiled(formulas.twice)


def doubled(values):
    result = np.empty(values.shape, np.promote_types(values.dtype, "f4"))
    _fill(plain(values, result.dtype), result)
    return result


@kernel
def _fill(values, result):
    for place in range(len(values)):
        result[place] = simd.one_nan(_twice(values[place]))
