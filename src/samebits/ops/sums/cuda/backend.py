"""Sums along axes on a GPU. In a running sum, a thread takes one piece of one line."""

import math

import torch
import triton.language as tl

from samebits.core.planning import planned
from samebits.ops.layers.cuda.lines import line_integers, locate
from samebits.ops.layers.lines import Lines, RowParams, Step
from samebits.ops.layers.params import Shape
from samebits.ops.reduce.cuda.backend import plan as reduction_plan, reduce
from samebits.ops.sums.params import PIECE, TotalParams
from samebits.runtime.cuda.indices import narrow, offset
from samebits.runtime.cuda.inputs import read_number
from samebits.runtime.cuda.launch import Kernel, Launch, blocks
from samebits.runtime.cuda.outputs import write_number
from samebits.runtime.cuda.results import Allocator, allocator
from samebits.runtime.cuda.vectors import is_aligned

BLOCK = 64
LOADS_IN_FLIGHT = 8


def totals(x: torch.Tensor, params: TotalParams) -> torch.Tensor:
    if params.is_nan:
        return x.new_full(params.shape, math.nan)
    new_result, launch = _totals_plan(params, is_aligned(x), x.dtype)
    if launch is not None:
        launch(x, y := new_result(x))
        return y
    if params.strides is None:
        matrices = x.permute(params.order).reshape(params.matrices)
    else:
        matrices = x.as_strided(params.matrices, params.strides)
    return reduce(matrices, params.reduction, None).resize_(params.shape)


@planned
def _totals_plan(params: TotalParams, aligned: bool, dtype: torch.dtype) -> tuple[Allocator, Launch | None]:
    launch = None
    if params.strides is not None and 0 not in params.matrices:
        plan = reduction_plan(params.matrices, params.strides, dtype, aligned, params.reduction)
        launch = None if plan.merging else plan.sweep
    return allocator(params.shape, dtype), launch


def cumsum(x: torch.Tensor, params: RowParams) -> torch.Tensor:
    if not x.numel():
        return x.new_empty(x.shape)
    plan = _plan(params, x.stride(), x.dtype)
    if plan is None:
        return cumsum(x.contiguous(), params)
    (new_result, finish, earlier), carries = plan, x
    if earlier is not None:
        new_carries, add_pieces, add_totals = earlier
        add_pieces(x, x, carries := new_carries(x))
        add_totals(carries, carries, carries)
    finish(x, y := new_result(x), carries)
    return y


@planned
def _plan(
    params: RowParams, strides: Shape, dtype: torch.dtype
) -> tuple[Allocator, Launch, tuple[Allocator, Launch, Launch] | None] | None:
    lines = params.lines(strides)
    if lines is None:
        return None
    new_result, pieces = allocator(params.shape, dtype), blocks(lines.line.size, PIECE)
    if pieces == 1:
        return new_result, _over_pieces(lines, PIECE, "alone"), None
    of_totals = Lines(Step(), Step(), Step(lines.total, 1, 1), Step(pieces, lines.total, lines.total))
    earlier = _over_pieces(lines, PIECE, "totals"), _over_pieces(of_totals, pieces, "alone")
    return (
        new_result,
        _over_pieces(lines, PIECE, "carried"),
        (allocator((pieces, lines.total), torch.float64), *earlier),
    )


def _over_pieces(lines: Lines, length: int, step: str) -> Launch:
    grid = blocks(lines.total * blocks(lines.line.size, length), BLOCK), 1
    return Launch(
        _run_along, grid, BLOCK // 32, (*line_integers(lines), length), (step, BLOCK, LOADS_IN_FLIGHT)
    )


@Kernel
def _run_along(
    x: tl.tensor,
    y: tl.tensor,
    carries: tl.tensor,
    outer: tl.tuple,
    middle: tl.tuple,
    inner: tl.tuple,
    line: tl.tuple,
    counts: tl.tuple,
    length: tl.tensor,
    STEP: tl.constexpr,
    BLOCK: tl.constexpr,
    LOADS: tl.constexpr,
) -> None:
    """`STEP` is "totals" to write those into `carries`, "carried" to start from there, or "alone"."""
    own = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    start = own // counts.total * length
    x_at, y_at, _mask_at, _inner_at = locate(narrow(own % counts.total), outer, middle, inner, counts)
    x, y = x + (x_at + start * line.x_stride), y + (y_at + start * line.y_stride)
    count, running = narrow(tl.minimum(line.size - start, length)), tl.zeros((BLOCK,), tl.float64)
    carry = (
        tl.load(carries + (own - counts.total), (start > 0) & (count > 0), 0)
        if STEP == "carried"
        else running
    )
    for first in range(0, narrow(tl.minimum(length, line.size)), LOADS):
        terms: tl.tuple = ()
        for step in tl.static_range(LOADS):  # all before any store, which might be to the same memory
            terms += (read_number(x + offset(first + step, line.x_stride), first + step < count),)
        for step in tl.static_range(LOADS):
            running += terms[step].to(tl.float64)
            if STEP != "totals":
                result = (carry + running).to(terms[step].dtype)
                write_number(y + offset(first + step, line.y_stride), result, first + step < count)
    if STEP == "totals":
        tl.store(carries + own, running, count > 0)
