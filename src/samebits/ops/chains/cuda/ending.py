"""A product's ending on a GPU. Only a rare activation makes another kernel: the rest is told at run time."""

from typing import Any, NamedTuple

import triton
import triton.language as tl

from samebits.ops.chains.cuda.backend import as_constant, through
from samebits.ops.chains.params import Ending, Residual
from samebits.runtime.cuda.fused import fma


class EndingPlan(NamedTuple):
    filters: int = 0  # in a row of the table. 0 if there is none
    adds_before: int = 0
    has_relu: int = 0
    adds_after: int = 0


def ending_plan(ending: Ending | None, filters: int) -> tuple[EndingPlan, tuple[Any, ...]]:
    """Also the constants `ENDS` and `ACTIVATION`."""
    has_table, residual, activation = ending or Ending()
    flags = residual == Residual.BEFORE, activation == "relu", residual == Residual.AFTER
    links = as_constant(() if activation in ("", "relu") else (activation,))
    return EndingPlan(filters * has_table, *map(int, flags)), (ending is not None, links)


@triton.jit
def ended(
    value: tl.tensor, columns: tl.tuple, residuals: tl.tuple, plan: tl.tuple, ACTIVATION: tl.constexpr
) -> tl.tensor:
    """`columns`, of the table, and `residuals` are each addresses and a mask."""
    has_table = columns[1] & (plan.filters != 0)
    scale = tl.load(columns[0], has_table, 0)
    shift = tl.load(columns[0] + plan.filters, has_table, 0)
    addend = tl.load(columns[0] + 2 * plan.filters, has_table, 0)
    residual = tl.load(residuals[0], residuals[1] & (plan.adds_before + plan.adds_after != 0), 0)
    value = tl.where(has_table, fma(value, scale, shift) + addend, value)
    value = tl.where(plan.adds_before != 0, value + residual, value)
    if len(ACTIVATION) == 0:
        value = tl.where(value <= 0.0, tl.where(plan.has_relu != 0, 0.0, value), value)
    else:
        value = through(value, (value,), ACTIVATION)
    return tl.where(plan.adds_after != 0, value + residual, value)
