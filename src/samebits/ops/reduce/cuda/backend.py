"""`reduce` on a GPU. One launch sums, certifies, settles the rest exactly and writes.

Lines that are very long or very few are swept in parts, and a second launch merges those and does the rest.
"""

from typing import NamedTuple

import torch
import triton.language as tl

from samebits.core.planning import dense_strides, planned
from samebits.ops.reduce.cuda import sweep_plan
from samebits.ops.reduce.cuda.accumulators import fresh_lanes, joined, take
from samebits.ops.reduce.cuda.rounding import offset_of, rounding_params, write_results
from samebits.ops.reduce.formulas import totals
from samebits.ops.reduce.params import ReduceParams
from samebits.runtime.cuda.formulas import compiled
from samebits.runtime.cuda.inputs import read_number
from samebits.runtime.cuda.launch import Kernel, Launch, blocks
from samebits.runtime.cuda.results import Allocator, allocator
from samebits.runtime.cuda.vectors import is_aligned

REGISTERS = 128
MERGING_WARPS = 8
MANY_OUTPUTS = 512  # from here on, each merging warp takes an output of its own

_merge = compiled(totals.merge)


class Plan(NamedTuple):
    """`sweep` takes the source, and the result or the parts. A merge takes parts, source and result."""

    new_result: Allocator
    sweep: Launch
    merging: tuple[Allocator, Launch] | None


def reduce(src: torch.Tensor, params: ReduceParams, out: torch.Tensor | None) -> torch.Tensor:
    if not src.numel():
        return src.new_zeros(params.shape, dtype=getattr(torch, params.dtype)) if out is None else out.zero_()
    out_strides = None if out is None else out.stride()
    new_result, sweep, merging = plan(
        src.shape, src.stride(), src.dtype, is_aligned(src), params, out_strides
    )
    if merging is None:
        sweep(src, result := new_result(src) if out is None else out)
    else:
        sweep(src, parts := merging[0](src))
        merging[1](parts, src, result := new_result(src) if out is None else out)
    return result


@planned
def plan(
    shape: tuple[int, ...],
    strides: tuple[int, ...],
    _dtype: torch.dtype,
    aligned: bool,
    params: ReduceParams,
    out_strides: tuple[int, ...] | None = None,
) -> Plan:
    lines = sweep_plan.lines_of(shape, strides, params.dim)
    tile, outputs_per_tile = sweep_plan.tile_for(lines, aligned)
    sweep = sweep_plan.sweep_for(lines, tile, outputs_per_tile)
    target = sweep_plan.lines_of(shape, out_strides or dense_strides(params.shape), params.dim)
    rounding, options = rounding_params(params, target), (params.method.name, params.op == "sum2")
    grid, constants = (sweep.tiles * sweep.parts, 1), (*options, sweep.parts > 1, *tile)
    sweeping = Launch(_sweep, grid, tile.warps, (lines, sweep, rounding), constants, REGISTERS)
    merging = None
    if sweep.parts > 1:
        together = MERGING_WARPS if lines.outputs >= MANY_OUTPUTS else 1
        grid, shape = (blocks(lines.outputs, together), 1), (together, 32 * MERGING_WARPS // together)
        merge = Launch(_merge_parts, grid, MERGING_WARPS, (lines, sweep.parts, rounding), (*options, *shape))
        merging = allocator((lines.outputs, 3, sweep.parts), torch.float64), merge
    return Plan(allocator(params.shape, getattr(torch, params.dtype)), sweeping, merging)


@Kernel
def _sweep(
    src: tl.tensor,
    target: tl.tensor,
    lines: tl.tuple,
    sweep: tl.tuple,
    rounding: tl.tuple,
    METHOD: tl.constexpr,
    SQUARES: tl.constexpr,
    IN_PARTS: tl.constexpr,
    OUTPUTS: tl.constexpr,
    ALONG: tl.constexpr,
    ACROSS: tl.constexpr,
    VECTOR: tl.constexpr,
    LOADS: tl.constexpr,
    WARPS: tl.constexpr,
) -> None:
    """`target` is the result or the parts. Flat lanes fix the threads' layout."""
    program, lanes = tl.program_id(0).to(tl.int64), tl.arange(0, OUTPUTS * ALONG)
    part = program // sweep.tiles if IN_PARTS else program * 0
    first = (program - part * sweep.tiles) * sweep.outputs_per_tile
    count, start = tl.minimum(lines.outputs - first, sweep.outputs_per_tile), part * sweep.part_length
    length = tl.minimum(lines.length - start, sweep.part_length).to(tl.int32)
    slot, place = (lanes % OUTPUTS, lanes // OUTPUTS) if ACROSS else (lanes // ALONG, lanes % ALONG)
    offsets = offset_of(first + slot, lines.channels, lines) + (start + place) * lines.stride
    left = tl.where(slot < count, length - place, 0)

    state = fresh_lanes(src, OUTPUTS * ALONG, METHOD)
    for done in range(0, length, LOADS * ALONG):
        for load in tl.static_range(LOADS):
            ahead = done + load * ALONG
            mask = tl.max_constancy(left > ahead, VECTOR)
            addresses = tl.max_contiguous(src + (offsets + tl.cast(ahead, tl.int64) * lines.stride), VECTOR)
            addresses = tl.multiple_of(addresses, VECTOR * src.dtype.element_ty.primitive_bitwidth // 8)
            state = take(state, read_number(addresses, mask), mask, rounding.flip, METHOD, SQUARES)
    shape: tl.constexpr = (ALONG, OUTPUTS) if ACROSS else (OUTPUTS, ALONG)
    total = joined(state, src, tl.cdiv(length, ALONG), rounding.flip, shape, 0 if ACROSS else 1, METHOD)

    if IN_PARTS:
        slots = tl.arange(0, OUTPUTS)
        for member in tl.static_range(3):
            places = ((first + slots) * 3 + member) * sweep.parts + part
            tl.store(target + places, total[member], slots < count)
    else:
        write_results(
            total,
            first,
            count,
            src,
            target.to(tl.int64),
            lines,
            rounding,
            METHOD,
            SQUARES,
            32 * WARPS,
        )


@Kernel
def _merge_parts(
    parts: tl.tensor,
    src: tl.tensor,
    target: tl.tensor,
    lines: tl.tuple,
    length: tl.tensor,
    rounding: tl.tuple,
    METHOD: tl.constexpr,
    SQUARES: tl.constexpr,
    OUTPUTS: tl.constexpr,
    ALONG: tl.constexpr,
) -> None:
    """`parts` is (outputs, members of a total, `length`)."""
    first, lanes = tl.program_id(0).to(tl.int64) * OUTPUTS, tl.arange(0, OUTPUTS * ALONG)
    output, count = first + lanes // ALONG, tl.minimum(lines.outputs - first, OUTPUTS)
    merging: tl.constexpr = "EXTREME" if METHOD == "EXTREME" else "CARRIED"
    state = fresh_lanes(parts, OUTPUTS * ALONG, merging)
    for done in range(0, length, ALONG):
        part = done + lanes % ALONG
        mask, highs = (part < length) & (output < lines.outputs), parts + output * 3 * length + part
        if METHOD == "EXTREME":
            state = take(state, tl.load(highs, mask, 0), mask, rounding.flip, merging, False)
        else:
            rest = tl.load(highs + length, mask, 0), tl.load(highs + 2 * length, mask, 0)
            state = _merge(state, (tl.load(highs, mask, 0), rest[0], rest[1]))
    total = joined(state, parts, length, rounding.flip, (OUTPUTS, ALONG), 1, merging)
    write_results(
        total, first, count, src, target.to(tl.int64), lines, rounding, METHOD, SQUARES, OUTPUTS * ALONG
    )
