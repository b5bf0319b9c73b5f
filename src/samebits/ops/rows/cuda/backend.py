"""Softmax and the norms on a GPU: plans the launches for a shape once, and runs them."""

import math
from typing import Any

import torch

from samebits.core.planning import planned
from samebits.ops.layers.cuda.lines import line_integers
from samebits.ops.layers.cuda.planes import tiling
from samebits.ops.layers.lines import Lines, RowParams
from samebits.ops.layers.params import Shape
from samebits.ops.rows.cuda import channels as channel_kernels, kernels
from samebits.ops.rows.params import LANES, ChannelParams, Weighting, moments_lines
from samebits.runtime.cuda.launch import Integers, Kernel, Launch, blocks
from samebits.runtime.cuda.results import Allocator, allocator, arithmetic_type
from samebits.runtime.cuda.scalars import to_bits
from samebits.runtime.cuda.vectors import VECTOR, are_multiples

MIN_LANES = 4
VALUES_PER_PROGRAM = 1024
MIN_PROGRAMS = 2048  # for which one warp takes several rows
ROWS_SIDE_BY_SIDE = 8  # where rows are nearer than their terms: a sector of memory
# Pixels and channels.
PACKED_TILE = 64, 32
PLANAR_TILE = 1024, 1
SMALL_PLANAR_TILE = 64, 16

Optional = torch.Tensor | None
Types = tuple[torch.dtype | None, ...]


def softmax(x: torch.Tensor, params: RowParams) -> torch.Tensor:
    new_result, launch = _row_plan(params, x.stride(), not x.data_ptr() % 16, (x.dtype,))
    if launch is None:
        return softmax(x.contiguous(), params) if x.numel() else new_result(x)
    launch(x, y := new_result(x), x)
    return y


def layer_norm(x: torch.Tensor, weight: Optional, bias: Optional, params: RowParams) -> torch.Tensor:
    types = x.dtype, None if weight is None else weight.dtype, None if bias is None else bias.dtype
    new_result, launch = _row_plan(params, x.stride(), not x.data_ptr() % 16, types)
    if launch is None:
        return layer_norm(x.contiguous(), weight, bias, params) if x.numel() else new_result(x)
    y = new_result(x)
    launch(x, y, x if weight is None else weight.contiguous(), x if bias is None else bias.contiguous())
    return y


@planned
def _row_plan(
    params: RowParams, strides: Shape, is_aligned: bool, types: Types
) -> tuple[Allocator, Launch | None]:
    """Softmax has one type. There is no launch if the input is empty, or must first be made contiguous."""
    new_result, lines = allocator(params.shape, types[0]), params.lines(strides)  # type: ignore[arg-type]
    if lines is None or not math.prod(params.shape):
        return new_result, None
    if len(types) == 1:
        return new_result, _softmax_launch(lines, is_aligned, (0, -1), "")
    integers = *to_bits(params.eps), int(types[1] is not None), int(types[2] is not None)
    return new_result, _over_rows(kernels.normalize_rows, lines, is_aligned, integers)


def weigh_scores(scores: torch.Tensor, mask: Optional, lines: Lines, weighting: Weighting) -> None:
    """In place."""
    launch = _weighing(lines, weighting, scores.dtype, None if mask is None else mask.dtype)
    launch(scores, scores, scores if mask is None else mask)


@planned
def _weighing(lines: Lines, weighting: Weighting, _: torch.dtype, mask_type: torch.dtype | None) -> Launch:
    integers = *to_bits(weighting.scale), weighting.first_query
    return _softmax_launch(lines, True, integers, "plain" if mask_type is None else "masked")


def _softmax_launch(lines: Lines, is_aligned: bool, integers: tuple[int, ...], weighting: str) -> Launch:
    whole = min((lines.line.size - 1) & -kernels.STRETCH.value, LANES)
    return _over_rows(kernels.softmax_rows, lines, is_aligned, integers, (weighting, whole))


def _over_rows(
    kernel: Kernel, lines: Lines, is_aligned: bool, integers: tuple[int, ...], constants: tuple[Any, ...] = ()
) -> Launch:
    line, inner = lines.line, lines.inner
    lanes, is_long = min(max(1 << (line.size - 1).bit_length(), MIN_LANES), LANES), line.size > LANES
    along = inner.size == 1 or not 0 < abs(inner.x_stride) < abs(line.x_stride)
    is_dense = along and line.x_stride == line.y_stride == 1
    runs = is_aligned and is_dense and are_multiples(line.size, *(axis.x_stride for axis in lines[:3]))
    rows = max(VALUES_PER_PROGRAM // lanes, 1 if along else ROWS_SIDE_BY_SIDE)
    warps = min(rows * lanes // (128 if is_long else 256), 32)
    if along and not is_long and lanes > 32 * (VECTOR if runs else 1):
        # Warps that shared a row would take each fold through shared memory.
        rows, warps = rows if lines.total >= MIN_PROGRAMS * rows else 1, 1
    constants = *constants, rows, lanes, is_long, int(along), runs, is_dense
    return Launch(
        kernel, (blocks(lines.total, rows), 1), warps, (*line_integers(lines), *integers), constants
    )


def normalize_channels(
    x: torch.Tensor,
    means: Optional,
    variances: Optional,
    weight: Optional,
    bias: Optional,
    params: ChannelParams,
) -> torch.Tensor:
    others = means, variances, weight, bias
    types = tuple([None if each is None else each.dtype for each in others])
    plan = _channel_plan(params, x.stride(), not x.data_ptr() % 16, x.dtype, types)
    if plan is None:
        if not x.numel():
            return x.new_empty(x.shape)
        layout = torch.channels_last if params.is_channels_last(x.stride()) else torch.contiguous_format
        return normalize_channels(x.contiguous(memory_format=layout), *others, params)
    new_result, scale, measuring = plan
    if measuring is not None:
        new_moments, measure, pool = measuring
        measure(x, moments := new_moments(x))
        pool(moments)
        others = moments, moments, weight, bias
    scale(x, y := new_result(x), *[x if each is None else each.contiguous() for each in others])
    return y


@planned
def _channel_plan(
    params: ChannelParams, strides: Shape, is_aligned: bool, dtype: torch.dtype, types: Types
) -> tuple[Allocator, Launch, tuple[Allocator, Launch, Launch] | None] | None:
    planes = params.planes(strides)
    if planes is None or not math.prod(params.shape):
        return None
    images, channels, pixels, channels_last = planes
    packed = channels.y_stride == 1
    tile = PACKED_TILE if packed else PLANAR_TILE if 2 * pixels.size > PLANAR_TILE[0] else SMALL_PLANAR_TILE
    near, apart = (channels, pixels) if packed else (pixels, channels)
    runs = is_aligned and near.x_stride == 1 and are_multiples(near.size, apart.x_stride, images.x_stride)
    tiles, given = tiling(pixels.size, channels.size, tile), [int(each is not None) for each in types[2:]]
    integers: Integers = (
        *planes[:3],
        tiles,
        channels.size * bool(params.groups),
        *to_bits(params.eps),
        *given,
    )
    grid = images.size * tiles.pixel_tiles * tiles.channel_tiles, 1
    scale = Launch(channel_kernels.scale_channels, grid, 4, integers, (*tile, packed, runs))
    measuring = None
    if params.groups:
        groups = images.size * params.groups
        measuring = (
            allocator((2, *params.shape[:2]), arithmetic_type(dtype)),
            _over_rows(kernels.measure_channels, moments_lines(planes), is_aligned, ()),
            Launch(
                channel_kernels.pool_groups,
                (blocks(groups, 32), 1),
                1,
                (groups, channels.size // params.groups),
                (32,),
            ),
        )
    return allocator(params.shape, dtype, channels_last), scale, measuring
