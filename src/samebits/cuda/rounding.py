"""Turns the totals of `reduce` into results inside a kernel: certifies, settles what is in doubt, writes."""

from typing import NamedTuple

import torch
import triton
import triton.language as tl

from samebits.cuda.exact_sum import sum_exactly
from samebits.cuda.formulas import totals
from samebits.cuda.outputs import write_number
from samebits.cuda.scalars import from_bits, to_bits
from samebits.cuda.sweep_plan import Lines
from samebits.ops.reduce import Reducing

_mean, _certify = totals.mean, totals.certify
_as_integer, _integer_mean, _saturated = totals.as_integer, totals.integer_mean, totals.saturated


class Finish(NamedTuple):
    """How a total becomes a result. These are no constants, which keeps the kernels' variants few."""

    flip: int  # see `accumulators`
    divisor: int
    fraction_bits: int  # of a float result, else 0
    size: int  # of a result, in bytes
    spacing: int
    least_normal: int
    lowest: int
    highest: int
    matrix_step: int  # in bytes
    channel_step: int


_FRACTION_BITS = {"bfloat16": 7, "float16": 10, "float32": 23, "float64": 52}


def finish_for(plan: Reducing, target: Lines) -> Finish:
    size, fraction_bits = getattr(torch, plan.dtype).itemsize, _FRACTION_BITS.get(plan.dtype, 0)
    spacing, least_normal = to_bits(*plan.precision or (0, 0))
    ends, steps = plan.limits or (0, 0), (target.matrix_step * size, target.channel_step * size)
    return Finish(
        -(plan.op == "min"), plan.divisor, fraction_bits, size, spacing, least_normal, *ends, *steps
    )


@triton.jit
def offset_of(output: tl.tensor, channels: tl.tensor, steps: tl.tuple) -> tl.tensor:
    return output // channels * steps.matrix_step + output % channels * steps.channel_step


@triton.jit
def write_results(
    total: tl.tuple,
    first: tl.tensor,
    count: tl.tensor,
    src: tl.tensor,
    target: tl.tensor,
    lines: tl.tuple,
    finish: tl.tuple,
    METHOD: tl.constexpr,
    SQUARES: tl.constexpr,
    THREADS: tl.constexpr,
) -> None:
    """Write `count` outputs from `first` on."""
    size: tl.constexpr = total[0].shape[0]
    slots, value = tl.arange(0, size), total[0]
    addresses, mask = target + offset_of(first + slots, lines.channels, finish), slots < count
    if src.dtype.element_ty.is_int() and finish.fraction_bits == 0:
        _write_integers(addresses, total, mask, finish)
    if finish.fraction_bits != 0:
        if METHOD != "EXTREME":
            value, certain = _rounded(total, src, finish)
            waiting = tl.where(mask & (certain == 0), slots, size)
            slot = tl.min(waiting)
            while slot < size:
                line, to_odd = src + offset_of(first + slot, lines.channels, lines), 8 - finish.size
                exact = sum_exactly(line, lines.length, lines.step, finish.divisor, to_odd, SQUARES, THREADS)
                value = tl.where(slots == slot, exact, value)
                slot = tl.min(tl.where(waiting > slot, waiting, size))
        _write_floats(addresses, value, mask, finish)


@triton.jit
def _rounded(total: tl.tuple, src: tl.tensor, finish: tl.tuple) -> tl.tuple:
    plain, like = total[0], tl.zeros_like(total[0])
    if finish.divisor > 1:
        total = _mean(total, finish.divisor.to(tl.float64))
    value, certain = _certify(
        total, like + from_bits(finish.spacing, True), from_bits(finish.least_normal, True)
    )
    if src.dtype.element_ty != tl.float64:  # no sum overflows, so the source itself is not finite
        finite = tl.abs(plain) < float("inf")
        value, certain = tl.where(finite, value, plain), certain | (finite == 0)
    return value, certain


@triton.jit
def _write_floats(addresses: tl.tensor, value: tl.tensor, mask: tl.tensor, finish: tl.tuple) -> None:
    if finish.fraction_bits == 23:
        write_number(addresses.to(tl.pointer_type(tl.float32)), value, mask)
    elif finish.fraction_bits == 52:
        write_number(addresses.to(tl.pointer_type(tl.float64)), value, mask)
    elif finish.fraction_bits == 10:
        write_number(addresses.to(tl.pointer_type(tl.float16)), value, mask)
    else:
        write_number(addresses.to(tl.pointer_type(tl.bfloat16)), value, mask)


@triton.jit
def _write_integers(addresses: tl.tensor, total: tl.tuple, mask: tl.tensor, finish: tl.tuple) -> None:
    value = _as_integer(total)
    if finish.divisor > 1:
        value = _integer_mean(value, finish.divisor)
    value = _saturated(value, finish.lowest, finish.highest)
    if finish.size == 8:
        tl.store(addresses.to(tl.pointer_type(tl.int64)), value, mask)
    elif finish.size == 4:
        tl.store(addresses.to(tl.pointer_type(tl.int32)), value.to(tl.int32), mask)
    elif finish.size == 2:
        tl.store(addresses.to(tl.pointer_type(tl.int16)), value.to(tl.int16), mask)
    else:
        tl.store(addresses.to(tl.pointer_type(tl.int8)), value.to(tl.int8), mask)
