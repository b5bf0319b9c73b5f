"""`roi_align` on a GPU. A program pools a run of bins, counted across regions, for some channels."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
import triton
import triton.language as tl

from samebits.core.planning import planned
from samebits.ops.roi_align import formulas
from samebits.ops.roi_align.cuda import planes
from samebits.ops.roi_align.cuda.regions import divided, read_region, samples_to_visit, sampling_of, spans_of
from samebits.ops.roi_align.params import NHWC, RoiAlignParams
from samebits.runtime.cuda.formulas import compiled
from samebits.runtime.cuda.inputs import read_number
from samebits.runtime.cuda.launch import Kernel, Launch, blocks
from samebits.runtime.cuda.outputs import write_tile
from samebits.runtime.cuda.results import Allocator, allocator
from samebits.runtime.cuda.transpose import has_dense_planes, packing
from samebits.runtime.cuda.vectors import aligned, is_aligned, multiple, vector_width

# A program's bins, the channels it takes at once, its channels in all, and its warps. Programs run in the
# order of their channels, so that the part of the maps in use stays in the second-level cache. On an H100,
# the benchmark's NHWC kernel takes 86 µs so, and 105 µs with all 256 channels in each program.
PACKED_TILE = 16, 32, 128, 4  # for a pixel's channels side by side
SPACED_TILE = 128, 1, 16, 4
MIN_PACKED_CHANNELS = 8

# NCHW maps pass through a staging copy, a slab of channels at a time, once they have this many samples per
# pixel: the break-even on an H100. Adaptive samples can only be guessed, and the guess is high because a
# needless copy costs little, while regions over whole maps take 14 times as long without one.
SAMPLES_PER_PIXEL_WORTH_STAGING = 2.5
GUESSED_ADAPTIVE_RATIO = 10
SLAB_BYTES = 2**27
SAMPLES_PER_PIXEL_IN_PLANES = 8  # `planes` is quicker, so with it a copy pays only from here on

_position, _taps, _blend = map(compiled, (formulas.position, formulas.taps, formulas.blend))


class Counts(NamedTuple):
    """The bins of all regions, and a launch's channels among all."""

    bins: int
    channels: int
    first_channel: int
    all_channels: int


class Plan(NamedTuple):
    """One level's launches. Each that reads the staging copy comes after the one that fills it."""

    new_result: Allocator
    new_slab: Allocator | None
    steps: list[tuple[Launch | None, Launch]]


def roi_align(features: Sequence[torch.Tensor], boxes: torch.Tensor, params: RoiAlignParams) -> torch.Tensor:
    return pool_with(_pool, SAMPLES_PER_PIXEL_WORTH_STAGING, features, boxes, params)


def pool_with(
    kernel: Kernel,
    worth_staging: float,
    features: Sequence[torch.Tensor],
    boxes: torch.Tensor,
    params: RoiAlignParams,
    describe: Callable[[torch.Tensor, int, RoiAlignParams], torch.Tensor] | None = None,
) -> torch.Tensor:
    """`kernel` has the parameters of `_pool`. It reads `boxes`, or what `describe` makes of them."""
    call = kernel, worth_staging, params, features[0].dtype, boxes.shape, boxes.stride(), boxes.dtype
    for level, maps in enumerate(features):
        new_result, new_slab, steps = _plan(
            level, maps.shape, maps.stride(), maps.dtype, is_aligned(maps), *call
        )
        if not level:
            result = new_result(maps)
        source = maps if new_slab is None else new_slab(maps)
        for pack, pool in steps:
            if pack:
                pack(source, maps)
            if describe:  # only now, so that the device has work meanwhile
                boxes, describe = describe(boxes, maps.shape[0], params), None
            pool(result, source, boxes)
        del source  # so that the next level reuses the memory
    return result


@planned
def _plan(
    level: int,
    shape: tuple[int, ...],
    map_strides: tuple[int, ...],
    dtype: torch.dtype,
    start_is_aligned: bool,
    kernel: Kernel,
    worth_staging: float,
    params: RoiAlignParams,
    result_type: torch.dtype,
    box_shape: tuple[int, ...],
    box_strides: tuple[int, ...],
    _box_type: torch.dtype,
) -> Plan:
    sizes, strides = (tuple(values[axis] for axis in params.axes) for values in (shape, map_strides))
    pixels, channels, bins = math.prod(sizes[:3]), sizes[3], box_shape[0] * math.prod(params.bins)
    new_result = allocator(params.result_shape(box_shape[0], channels), result_type)
    if not bins or not channels:
        return Plan(new_result, None, [])
    sampling = sampling_of(box_shape[1], box_strides, sizes, params.levels[level], params)
    samples = bins * (params.ratio or GUESSED_ADAPTIVE_RATIO) ** 2 / len(params.levels)
    is_planar = strides[3] != 1 and samples < pixels * SAMPLES_PER_PIXEL_IN_PLANES
    is_planar |= channels < MIN_PACKED_CHANNELS
    if kernel is _pool and is_planar and planes.can_pool(sizes, strides, params):
        pool = planes.pooling(sampling, strides, box_shape[0], channels, params)
        return Plan(new_result, None, [(None, pool)])
    options = params.float64, params.ratio == 2, params.axes == NHWC, len(params.levels) > 1

    def step(first: int, count: int, staged: bool) -> tuple[Launch | None, Launch]:
        read = (sizes[1] * sizes[2] * count, sizes[2] * count, count, 1) if staged else strides
        packed = read[3] == 1 and count >= MIN_PACKED_CHANNELS
        rows, block, group, warps = PACKED_TILE if packed else SPACED_TILE
        width = vector_width(staged or start_is_aligned, count, channels, *read[:3]) if packed else 1
        pack = packing(first * strides[3], (*sizes[:3], count), strides, start_is_aligned) if staged else None
        return pack, Launch(
            kernel,
            (blocks(bins, rows), blocks(count, group)),
            warps,
            (sampling, read, Counts(bins, count, first, channels)),
            (*options, width, rows, block, group),
            80 if params.ratio == 2 and not (packed or params.float64) else 128,
        )

    if (
        strides[3] == 1
        or channels < MIN_PACKED_CHANNELS
        or not 0 < pixels * worth_staging <= samples
        or not has_dense_planes(sizes, strides)
    ):
        return Plan(new_result, None, [step(0, channels, False)])
    slab = PACKED_TILE[2] * max(SLAB_BYTES // (PACKED_TILE[2] * pixels * dtype.itemsize), 1)
    steps = [step(first, min(slab, channels - first), True) for first in range(0, channels, slab)]
    return Plan(new_result, allocator((pixels, min(slab, channels)), dtype), steps)


@triton.jit
def _add_sample(
    totals: tl.tuple,
    maps: tl.tensor,
    stride: tl.tensor,
    lanes: tl.tensor,
    channels: tl.tensor,
    y: tl.tuple,
    x: tl.tuple,
) -> tl.tuple:
    """Add one sample to each block of channels. One that is outside reads nothing and adds +0."""
    added: tl.tuple = ()
    for block in tl.static_range(len(totals)):
        channel = lanes + block * lanes.shape[1]
        planes, mask = maps + channel * stride, (y[0] & x[0]) & (channel < channels)
        corners = (
            read_number(planes + (y[1] + x[1]), mask).to(y[3].dtype),
            read_number(planes + (y[1] + x[2]), mask).to(y[3].dtype),
            read_number(planes + (y[2] + x[1]), mask).to(y[3].dtype),
            read_number(planes + (y[2] + x[2]), mask).to(y[3].dtype),
        )
        added += (totals[block] + _blend((y[3], y[4]), (x[3], x[4]), corners),)
    return added


@triton.jit
def _offsets(place: tl.tensor, exists: tl.tensor, side: tl.tuple) -> tl.tuple:
    """The taps of `formulas.taps`, with offsets for pixels. `side` is the map's size and stride."""
    inside, low, high, low_weight, high_weight = _taps(place, side[0])
    return inside & exists, low * side[1], high * side[1], low_weight, high_weight


@triton.jit
def _read_upright(
    boxes: tl.tensor,
    rows: tl.tensor,
    mask: tl.tensor,
    sampling: tl.tuple,
    ratio: tl.tensor,
    FLOAT64: tl.constexpr,
) -> tl.tuple:
    member, good, image, down, across = read_region(boxes, rows, mask, sampling, ratio, FLOAT64)
    return member, good, image, down, across, spans_of(sampling, down[1]), image


@triton.jit
def _as_it_is(_frame: tl.tensor, down: tl.tensor, across: tl.tensor) -> tl.tuple:
    """The compiler then sees that samples in a row share their y taps, and those in a column their x taps."""
    return down, across


@Kernel
def _pool(
    result: tl.tensor,
    maps: tl.tensor,
    boxes: tl.tensor,
    sampling: tl.tuple,
    strides: tl.tuple,
    counts: tl.tuple,
    FLOAT64: tl.constexpr,
    TWO_BY_TWO: tl.constexpr,
    CHANNELS_LAST: tl.constexpr,
    PYRAMID: tl.constexpr,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    BLOCK: tl.constexpr,
    GROUP: tl.constexpr,
) -> None:
    arguments = result, maps, boxes, sampling, strides, counts
    pool_bins(
        arguments,
        _read_upright,
        _as_it_is,
        FLOAT64,
        TWO_BY_TWO,
        CHANNELS_LAST,
        PYRAMID,
        WIDTH,
        ROWS,
        BLOCK,
        GROUP,
    )


@triton.jit
def pool_bins(
    arguments: tl.tuple,
    READ: tl.constexpr,  # gives what `read_region` does, the map's spans along the axes, and a frame
    PLACE: tl.constexpr,  # gives the y and x of a sample, from that frame and its positions along the axes
    FLOAT64: tl.constexpr,
    TWO_BY_TWO: tl.constexpr,  # the usual sampling ratio, unrolled
    CHANNELS_LAST: tl.constexpr,
    PYRAMID: tl.constexpr,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    BLOCK: tl.constexpr,
    GROUP: tl.constexpr,
) -> None:
    result, maps, boxes, sampling, strides, counts = arguments
    all_bins, channels, first_channel, all_channels = counts
    rows = tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None]
    bins_x, per_region = sampling.bins_x.to(tl.uint32), (sampling.bins_y * sampling.bins_x).to(tl.uint32)
    region, cell = rows.to(tl.uint32) // per_region, rows.to(tl.uint32) % per_region
    bin_y, bin_x = (cell // bins_x).to(tl.int32), (cell % bins_x).to(tl.int32)
    ratio = tl.full((), 2, tl.int32) if TWO_BY_TWO else sampling.ratio.to(tl.int32)
    member, good, image, down, across, spans, frame = READ(
        boxes, region, rows < all_bins, sampling, ratio, FLOAT64
    )
    if PYRAMID:  # noqa: SIM102 (only the outer test is made while compiling)
        if tl.max(member.to(tl.int32)) == 0:
            return

    y_side = sampling.height.to(tl.int32), multiple(strides[1].to(tl.int64), WIDTH)
    x_side = sampling.width.to(tl.int32), multiple(strides[2].to(tl.int64), WIDTH)
    if TWO_BY_TWO:
        zero = tl.zeros_like(rows)
        downs = _position(down, bin_y, zero), _position(down, bin_y, zero + 1)
        acrosses = _position(across, bin_x, zero), _position(across, bin_x, zero + 1)
        samples: tl.tuple = ()
        for i in tl.static_range(4):
            place = PLACE(frame, downs[i // 2], acrosses[i % 2])
            samples += ((_offsets(place[0], good, y_side), _offsets(place[1], good, x_side)),)
    else:
        first_y, count_y = samples_to_visit(down, bin_y, good, spans[0])
        first_x, count_x = samples_to_visit(across, bin_x, good & (count_y > 0), spans[1])
        max_y, max_x = tl.max(tl.where(count_x > 0, count_y, 0)), tl.max(count_x)

    start = tl.program_id(1) * GROUP
    own_maps = aligned(maps, start * strides[3], WIDTH) + image * multiple(strides[0].to(tl.int64), WIDTH)
    if CHANNELS_LAST:
        own_bins = aligned(result, first_channel + start, WIDTH) + rows.to(tl.int64) * multiple(
            all_channels, WIDTH
        )
    else:
        own_bins = result + (region.to(tl.int64) * all_channels + first_channel + start) * per_region + cell
    channels = multiple(tl.minimum(channels - start, GROUP).to(tl.int32), WIDTH)
    # Either way, 16 loads are in flight at once, and share the work of placing their samples.
    BLOCKS: tl.constexpr = 1 if TWO_BY_TWO else 4
    for first in range(0, channels, BLOCKS * BLOCK):
        lanes = first + tl.arange(0, BLOCK)[None, :]
        stride = strides[3] if BLOCK == 1 else 1
        totals = (tl.zeros((ROWS, BLOCK), down[0].dtype),) * BLOCKS
        if TWO_BY_TWO:
            for i in tl.static_range(4):
                totals = _add_sample(totals, own_maps, stride, lanes, channels, samples[i][0], samples[i][1])
        else:
            for i in range(max_y):
                row = _position(down, bin_y, first_y + i)
                for j in range(max_x):
                    y, x = PLACE(frame, row, _position(across, bin_x, first_x + j))
                    y_taps, x_taps = _offsets(y, i < count_y, y_side), _offsets(x, j < count_x, x_side)
                    totals = _add_sample(totals, own_maps, stride, lanes, channels, y_taps, x_taps)
        for block in tl.static_range(BLOCKS):
            channel, total = lanes + block * BLOCK, totals[block]
            mean = total * 0.25 if TWO_BY_TWO else divided(total, (down[2] * across[2]).to(total.dtype))
            spacing = channel if CHANNELS_LAST else channel.to(tl.int64) * per_region
            mean = tl.where(good, mean, float("nan"))
            write_tile(
                own_bins, spacing, mean, member & (channel < channels), BLOCK > 1 and not CHANNELS_LAST
            )
