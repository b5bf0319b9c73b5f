"""A product's ending on the CPU, for rows of sums that are still in the first-level cache."""

from typing import NamedTuple

from samebits.ops.chains.cpu.links import LIKE, SIZE, address_of, run_link
from samebits.ops.chains.params import Ending, Residual
from samebits.runtime.cpu.jit import helper, inlined
from samebits.runtime.cpu.registers import measures, read_first, register, write_first
from samebits.runtime.cpu.simd import fma, where

_BEFORE, _AFTER = int(Residual.BEFORE), int(Residual.AFTER)


class EndingPlan(NamedTuple):
    filters: int = 0  # in a row of the table. 0 if there is no ending
    residual: int = 0
    has_relu: int = 0
    activation: int = 0  # the address of any other
    add: int = 0


def ending_plan(ending: Ending | None, filters: int) -> EndingPlan:
    if ending is None or ending == Ending():
        return EndingPlan()
    has_relu = ending.activation == "relu"
    other = address_of(ending.activation) if ending.activation and not has_relu else 0
    add = address_of("add") if ending.residual == Residual.AFTER else 0
    return EndingPlan(filters, int(ending.residual), int(has_relu), other, add)


@helper
def end_rows(
    plan: EndingPlan, sums: int, table: int, residual: int, rows: int, count: int, scratch: int
) -> None:
    """Each row has `count` sums, and the next follows it at once. `table` is 0 if there is none."""
    for row in range(rows if table or plan.has_relu or plan.residual == _BEFORE else 0):
        _end_in_registers(plan, sums + row * count * SIZE, table, residual + row * count * SIZE, count)
    if plan.activation:
        run_link(plan.activation, sums, 0, 0, sums, rows * count, scratch)
    if plan.residual == _AFTER:
        run_link(plan.add, sums, residual, 0, sums, rows * count, scratch)


@inlined
def _end_in_registers(plan: EndingPlan, sums: int, table: int, residual: int, count: int) -> None:
    blank, pitch = register(LIKE, 1), plan.filters * SIZE
    for first in range(0, count, measures(blank)[0]):
        at, left = first * SIZE, count - first
        value = read_first(blank, sums + at, left)
        if table:
            value = fma(
                value, read_first(blank, table + at, left), read_first(blank, table + pitch + at, left)
            )
            value += read_first(blank, table + 2 * pitch + at, left)
        if plan.residual == _BEFORE:
            value += read_first(blank, residual + at, left)
        if plan.has_relu:
            value = where(value <= 0.0, 0.0, value)
        write_first(sums + at, value, left)
