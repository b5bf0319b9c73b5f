"""Each link as a loop behind an address, so that no kernel is compiled for a whole chain."""

import functools
from typing import Any

import numpy as np

from samebits.ops.chains.params import LINKS
from samebits.ops.layers.cpu.arrays import set_entry
from samebits.runtime.cpu import team
from samebits.runtime.cpu.formulas import compiled
from samebits.runtime.cpu.jit import inlined
from samebits.runtime.cpu.memory import zeros
from samebits.runtime.cpu.registers import measures, read_first, register, write_first
from samebits.runtime.cpu.simd import WIDTH, convert, one_nan, widen
from samebits.runtime.cpu.tasks import call_task

LIKE = np.float32(0)
SIZE = 4

_ARGUMENTS = team.SCRATCH_BYTES - 64  # where a task's scratch memory holds those of a link


@inlined
def run_link(link: int, source: int, a: int, b: int, target: int, count: int, scratch: int) -> None:
    """On `count` adjacent values of each array. The target may be the source."""
    for place, address in enumerate((source, a, b, target)):
        set_entry(scratch + _ARGUMENTS, place, address)
    call_task(link, scratch, scratch + _ARGUMENTS, count, 0)


@functools.cache
def address_of(name: str) -> int:
    formula, (operands, in_float64) = compiled(LINKS[name].formula), LINKS[name][1:]
    is_unary, is_binary = operands == 0, operands == 1

    def link(_: Any, arrays: Any, count: int, __: int) -> None:
        (source, a, b, target), blank = arrays[:4], zeros(LIKE, WIDTH) if in_float64 else register(LIKE, 2)
        for at in range(0, count, measures(blank)[0]):
            x, left = read_first(blank, source + at * SIZE, count - at), count - at
            if is_unary:
                value = formula(widen(x)) if in_float64 else formula(x)
            elif is_binary:
                value = formula(x, read_first(blank, a + at * SIZE, left))
            else:
                value = formula(
                    x, read_first(blank, a + at * SIZE, left), read_first(blank, b + at * SIZE, left)
                )
            write_first(target + at * SIZE, one_nan(convert(value, blank)), left)

    return team.shared(link)((0,), 0, 1).words[0]
