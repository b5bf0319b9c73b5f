"""Products on a GPU: plans the launches for a shape once, and runs them."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
import triton.language as tl

from samebits.core.planning import planned
from samebits.ops.chains.cuda.ending import ended, ending_plan
from samebits.ops.chains.params import Ending
from samebits.ops.layers.params import Shape, merged_axes
from samebits.ops.products.attention import Part, score_lines
from samebits.ops.products.cuda import tiles
from samebits.ops.products.cuda.direct import direct
from samebits.ops.products.cuda.gemm import Counts, multiply_tiles
from samebits.ops.products.cuda.packing import packing
from samebits.ops.products.params import PIECE, Product, ProductParams
from samebits.ops.rows.cuda.backend import weigh_scores
from samebits.runtime.cuda.indices import reciprocal
from samebits.runtime.cuda.inputs import read_number
from samebits.runtime.cuda.launch import Kernel, Launch, blocks
from samebits.runtime.cuda.outputs import write_number
from samebits.runtime.cuda.results import Allocator, allocator, arithmetic_type
from samebits.runtime.cuda.vectors import are_multiples

ADDING_BLOCK = 128


class _Steps(NamedTuple):
    multiply: Launch
    pack: tuple[Launch, Allocator] | None = None  # first
    add: tuple[Launch, Allocator] | None = None  # last, if each piece has a program of its own
    can_end: bool = True


def multiply(
    x: torch.Tensor,
    w: torch.Tensor,
    bias: torch.Tensor | None,
    params: ProductParams,
    dtype: torch.dtype | None = None,
    ending: tuple[Ending, torch.Tensor | None, torch.Tensor | None] | None = None,
) -> torch.Tensor:
    """An `ending` comes with its table and its residual, which is aligned. The filters then come last."""
    steps, table, residual = ending or (None, None, None)
    aligned = not x.data_ptr() % 16, not w.data_ptr() % 16
    types = x.dtype, w.dtype, dtype or x.dtype
    new_result, products = _plan(params, x.stride(), w.stride(), aligned, types, bias is not None, steps)
    y, bias = new_result(x), x if bias is None else bias.contiguous()
    others = x if table is None else table, x if residual is None else residual
    for launch, pack, add, can_end in products:
        weights = w
        if pack is not None:
            pack[0](w, weights := pack[1](x))
        if add is None:
            launch(x, weights, bias, y, *others[: 2 * can_end])
        else:
            launch(x, weights, bias, pieces := add[1](x), *others)
            add[0](pieces, bias, y, *others)
    return y


def attend(
    query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, mask: torch.Tensor | None, part: Part
) -> torch.Tensor:
    scores = multiply(query, key, None, part.scores, arithmetic_type(query.dtype))
    if mask is not None and score_lines(part, mask.shape, mask.stride()) is None:
        mask = mask.expand(scores.shape).contiguous()
    lines = score_lines(part, (), ()) if mask is None else score_lines(part, mask.shape, mask.stride())
    assert lines is not None
    if scores.numel():
        weigh_scores(scores, mask, lines, part.weighting)
    return multiply(scores, value, None, part.sums, query.dtype)


def repeat_heads(tensor: torch.Tensor, count: int) -> torch.Tensor:
    return tensor.repeat_interleave(count, -3)


concatenate = torch.cat


@planned
def _plan(
    params: ProductParams,
    x_strides: Shape,
    w_strides: Shape,
    aligned: tuple[bool, bool],
    types: tuple[torch.dtype, torch.dtype, torch.dtype],
    has_bias: bool,
    ending: Ending | None,
) -> tuple[Allocator, list[_Steps]]:
    products, channels_last = params.layout(x_strides, w_strides, ending is not None)
    steps = [
        _Steps(direct(product, has_bias, aligned[0]), can_end=False)
        if product.is_depthwise or types[0] == torch.float64
        else _gemm_steps(product, aligned, types[1], has_bias, len(products) == 1, ending)
        for product in (products if math.prod(params.shape) else ())
    ]
    return allocator(params.shape, types[2], channels_last), steps


def _gemm_steps(
    product: Product,
    aligned: tuple[bool, bool],
    w_type: torch.dtype,
    has_bias: bool,
    is_whole: bool,
    ending: Ending | None,
) -> _Steps:
    across, (x_is_aligned, w_is_aligned) = product.filters.y_stride != 1, aligned
    pack, w_runs = None, _w_runs(product) if w_is_aligned and product.term_stride is not None else ""
    in_pieces = is_whole and product.term_stride is not None and tiles.is_in_pieces(product)
    # As columns, filters that are not side by side would have all threads wait on one bank of shared memory.
    is_awkward = not across and product.filters.w_stride != 1 and tiles.is_worth_packing(product)
    if product.terms and (product.term_stride is None or (is_awkward and not in_pieces)):
        launch, size, product = packing(product)
        pack, w_runs = (launch, allocator((size,), w_type)), "filters"

    outputs, pieces = product.batches * product.pixels * product.filters.size, blocks(product.terms, PIECE)
    parts = pieces if in_pieces else 1
    height, width, channels = product.height, product.width, product.channels
    is_plain = product.taps == 1 and not (height.is_padded or width.is_padded)
    x_runs = _x_runs(product, is_plain) if x_is_aligned else ""
    tile = tiles.tile_for(product, across, across and not x_runs, parts)
    pixels, filters = (tile.columns, tile.rows) if across else (tile.rows, tile.columns)
    grid = blocks(product.pixels, pixels), blocks(product.filters.size, filters)
    divisors = *grid, product.group.size, height.outputs, width.outputs, channels.size, width.taps
    counts = Counts(
        product.pixels,
        product.terms,
        int(has_bias and parts == 1),
        *product[7:],
        product.term_stride or 0,
        outputs,
        *grid,
        *map(reciprocal, divisors),
    )
    taps = "mixed" if channels.size % tile.depth else "whole"
    if is_plain:
        taps = "flat" if width.outputs == product.pixels and not across else "none"
    x_along = x_runs or ("pixels" if 0 < abs(width.x_stride) < abs(channels.x_stride) else "terms")
    w_along = w_runs or ("terms" if abs(counts.term_stride) < abs(product.filters.w_stride) else "filters")
    runs = x_along, w_along, bool(x_runs), bool(w_runs), _y_runs(product, across, outputs)
    end, ends = ending_plan(ending if parts == 1 else None, product.group.size * product.filters.size)
    constants = (
        *ends,
        across,
        taps,
        *runs,
        not across and _is_dense_matrix(product),
        not product.terms % tile.depth and product.pixels >= pixels and product.filters.size >= filters,
        parts == pieces,
        PIECE,
        pixels,
        filters,
        tile.depth,
        tile.stages,
    )
    programs = grid[0] * grid[1] * product.batches, parts
    launch = Launch(
        multiply_tiles, programs, tile.warps, (*product[:7], counts, end), constants, tile.registers
    )
    return _Steps(launch, pack, _adding(product, outputs, parts, has_bias, ending) if parts > 1 else None)


def _strides(name: str, *axes: Sequence[int]) -> list[int]:
    return [getattr(axis, f"{name}_stride") for axis in axes]


def _x_runs(product: Product, is_plain: bool) -> str:
    width, channels = product.width, product.channels
    if are_multiples(product.x_start, *_strides("x", *product[:4])):
        if channels.x_stride == 1 and are_multiples(channels.size, width.x_stride):
            return "terms"
        if is_plain and width.x_stride == 1 and are_multiples(width.outputs, channels.x_stride):
            return "pixels"
    return ""


def _w_runs(product: Product) -> str:
    filters, term_stride = product.filters, product.term_stride or 0
    if are_multiples(product.w_start, *_strides("w", *product[:2])):
        if filters.w_stride == 1 and are_multiples(filters.size, term_stride):
            return "filters"
        if term_stride == 1 and are_multiples(product.terms, filters.w_stride):
            return "terms"
    return ""


def _is_dense_matrix(product: Product) -> bool:
    images, height, width = product[2:5]
    axes = merged_axes(
        (images.size, height.outputs, width.outputs), tuple(_strides("y", images, height, width))
    )
    return axes in ([], [(product.pixels, product.filters.size)])


def _y_runs(product: Product, across: bool, outputs: int) -> bool:
    outer, group, images, height, width, _, filters = product[:7]
    starts = [product.y_start, outputs, *(run.y_stride for run in (outer, group, images) if run.size > 1)]
    if not across:
        return are_multiples(
            *starts, filters.size, *(axis.y_stride for axis in (height, width) if axis.outputs > 1)
        )
    is_one_line = height.outputs == 1 or height.y_stride == width.outputs
    return (
        width.y_stride == 1
        and is_one_line
        and are_multiples(*starts, height.outputs * width.outputs, filters.y_stride)
    )


def _adding(
    product: Product, outputs: int, parts: int, has_bias: bool, ending: Ending | None
) -> tuple[Launch, Allocator]:
    end, ends = ending_plan(ending, filters := product.group.size * product.filters.size)
    integers = outputs, parts, product.filters.y_stride, filters, int(has_bias), end
    launch = Launch(_add_pieces, (blocks(outputs, ADDING_BLOCK), 1), 4, integers, (*ends, ADDING_BLOCK))
    return launch, allocator((parts, outputs), torch.float32)


@Kernel
def _add_pieces(
    pieces: tl.tensor,
    bias: tl.tensor,
    y: tl.tensor,
    table: tl.tensor,
    residual: tl.tensor,
    outputs: tl.tensor,
    parts: tl.tensor,
    filter_stride: tl.tensor,
    filters: tl.tensor,
    has_bias: tl.tensor,
    ending: tl.tuple,
    ENDS: tl.constexpr,
    ACTIVATION: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    place = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    mask, total = place < outputs, tl.zeros((BLOCK,), tl.float32)
    for first in range(0, parts, 8):
        for step in tl.static_range(8):  # their loads wait together
            total += tl.load(
                pieces + (first + step) * outputs.to(tl.int64) + place, mask & (first + step < parts), 0
            )
    filter_at = place // filter_stride.to(tl.int32) % filters.to(tl.int32)
    total += read_number(bias + filter_at, mask & (has_bias != 0))
    if ENDS:
        total = ended(total, (table + filter_at, mask), (residual + place, mask), ending, ACTIVATION)
    write_number(y + place, total, mask)
