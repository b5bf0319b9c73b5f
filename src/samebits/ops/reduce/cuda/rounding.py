"""Turns the totals of `reduce` into results inside a kernel: certifies, settles the rest exactly, writes."""

from typing import NamedTuple

import torch
import triton
import triton.language as tl

from samebits.ops.reduce.cuda.exact_sum import sum_exactly
from samebits.ops.reduce.cuda.sweep_plan import Lines
from samebits.ops.reduce.formulas import totals
from samebits.ops.reduce.params import ReduceParams
from samebits.runtime.cuda.formulas import compiled
from samebits.runtime.cuda.outputs import write_number
from samebits.runtime.cuda.scalars import from_bits, to_bits

_mean, _certify = map(compiled, (totals.mean, totals.certify))
_as_integer, _integer_mean, _saturated = map(
    compiled, (totals.as_integer, totals.integer_mean, totals.saturated)
)


class RoundingParams(NamedTuple):
    """How a total becomes a result. These are no constants, which keeps the kernels' variants few."""

    flip: int  # see `accumulators`
    divisor: int
    fraction_bits: int  # of a float result, else 0
    size: int  # of a result, in bytes
    spacing: int
    min_normal: int
    lowest: int
    highest: int
    matrix_stride: int  # in bytes
    channel_stride: int


_FRACTION_BITS = {"bfloat16": 7, "float16": 10, "float32": 23, "float64": 52}


def rounding_params(params: ReduceParams, target: Lines) -> RoundingParams:
    size, fraction_bits = getattr(torch, params.dtype).itemsize, _FRACTION_BITS.get(params.dtype, 0)
    spacing, min_normal = to_bits(*params.precision or (0, 0))
    ends, strides = params.limits or (0, 0), (target.matrix_stride * size, target.channel_stride * size)
    return RoundingParams(
        -(params.op == "min"), params.divisor, fraction_bits, size, spacing, min_normal, *ends, *strides
    )


@triton.jit
def offset_of(output: tl.tensor, channels: tl.tensor, strides: tl.tuple) -> tl.tensor:
    matrix = output
    if channels != 1:  # a division takes longer than the sum of a short line
        matrix = output // channels
    return matrix * strides.matrix_stride + (output - matrix * channels) * strides.channel_stride


@triton.jit
def write_results(
    total: tl.tuple,
    first: tl.tensor,
    count: tl.tensor,
    src: tl.tensor,
    target: tl.tensor,
    lines: tl.tuple,
    rounding: tl.tuple,
    METHOD: tl.constexpr,
    SQUARES: tl.constexpr,
    THREADS: tl.constexpr,
) -> None:
    """Write `count` outputs from `first` on."""
    size: tl.constexpr = total[0].shape[0]
    slots, value = tl.arange(0, size), total[0]
    addresses, mask = target + offset_of(first + slots, lines.channels, rounding), slots < count
    if src.dtype.element_ty.is_int() and rounding.fraction_bits == 0:
        _write_integers(addresses, total, mask, rounding)
    if rounding.fraction_bits != 0:
        if METHOD != "EXTREME" and _needs_certifying(total, rounding):
            value, certain = _rounded(total, src, rounding)
            waiting = tl.where(mask & (certain == 0), slots, size)
            slot = tl.min(waiting)
            while slot < size:
                line, to_odd = src + offset_of(first + slot, lines.channels, lines), 8 - rounding.size
                exact = sum_exactly(
                    line, lines.length, lines.stride, rounding.divisor, to_odd, SQUARES, THREADS
                )
                value = tl.where(slots == slot, exact, value)
                slot = tl.min(tl.where(waiting > slot, waiting, size))
        _write_floats(addresses, value, mask, rounding)


@triton.jit
def _needs_certifying(total: tl.tuple, rounding: tl.tuple) -> tl.tensor:
    """Short lines have exact sums, which writing rounds once. For a few totals, asking costs more."""
    needs = True
    if total[0].shape[0] >= 128:
        needs = (rounding.divisor > 1) | (tl.max(((total[1] != 0) | (total[2] != 0)).to(tl.int32)) != 0)
    return needs


@triton.jit
def _rounded(total: tl.tuple, src: tl.tensor, rounding: tl.tuple) -> tl.tuple:
    plain, like = total[0], tl.zeros_like(total[0])
    if rounding.divisor > 1:
        total = _mean(total, rounding.divisor.to(tl.float64))
    value, certain = _certify(
        total, like + from_bits(rounding.spacing, True), from_bits(rounding.min_normal, True)
    )
    if src.dtype.element_ty != tl.float64:  # no sum overflows, so the source itself is not finite
        finite = tl.abs(plain) < float("inf")
        value, certain = tl.where(finite, value, plain), certain | (finite == 0)
    return value, certain


@triton.jit
def _write_floats(addresses: tl.tensor, value: tl.tensor, mask: tl.tensor, rounding: tl.tuple) -> None:
    if rounding.fraction_bits == 23:
        write_number(addresses.to(tl.pointer_type(tl.float32)), value, mask)
    elif rounding.fraction_bits == 52:
        write_number(addresses.to(tl.pointer_type(tl.float64)), value, mask)
    elif rounding.fraction_bits == 10:
        write_number(addresses.to(tl.pointer_type(tl.float16)), value, mask)
    else:
        write_number(addresses.to(tl.pointer_type(tl.bfloat16)), value, mask)


@triton.jit
def _write_integers(addresses: tl.tensor, total: tl.tuple, mask: tl.tensor, rounding: tl.tuple) -> None:
    value = _as_integer(total)
    if rounding.divisor > 1:
        value = _integer_mean(value, rounding.divisor)
    value = _saturated(value, rounding.lowest, rounding.highest)
    if rounding.size == 8:
        tl.store(addresses.to(tl.pointer_type(tl.int64)), value, mask)
    elif rounding.size == 4:
        tl.store(addresses.to(tl.pointer_type(tl.int32)), value.to(tl.int32), mask)
    elif rounding.size == 2:
        tl.store(addresses.to(tl.pointer_type(tl.int16)), value.to(tl.int16), mask)
    else:
        tl.store(addresses.to(tl.pointer_type(tl.int8)), value.to(tl.int8), mask)
