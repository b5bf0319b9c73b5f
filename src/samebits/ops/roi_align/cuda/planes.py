"""Pools 2 x 2 samples a bin straight from planes of channels, as NCHW maps have them.

The first-level cache takes a cycle for each row of the map that a warp's load touches. So two threads share a
bin, a column of samples each, which halves a warp's rows. They work on two channels, and swap halves.
"""

import triton
import triton.language as tl

from samebits.ops.roi_align import formulas
from samebits.ops.roi_align.cuda.regions import SamplingParams, read_region
from samebits.ops.roi_align.params import NHWC, RoiAlignParams
from samebits.runtime.cuda.formulas import compiled
from samebits.runtime.cuda.inputs import read_number
from samebits.runtime.cuda.lanes import swapped
from samebits.runtime.cuda.launch import Kernel, Launch, blocks
from samebits.runtime.cuda.outputs import write_number

BINS, CHANNELS_AT_ONCE, REGISTERS = 64, 4, 80  # of a program
MAX_CHANNELS = 32
MIN_PROGRAMS = 1024  # short of which each takes fewer channels

_position, _taps, _blend = map(compiled, (formulas.position, formulas.taps, formulas.blend))


def can_pool(sizes: tuple[int, ...], strides: tuple[int, ...], params: RoiAlignParams) -> bool:
    """Both are in the order image, y, x, channel. Offsets in a plane must fit 32 bits."""
    plane = sizes[1] * strides[1] + sizes[2] * strides[2]
    return params.ratio == 2 and not params.float64 and sizes[0] > 0 and plane < 2**31


def pooling(
    sampling: SamplingParams, strides: tuple[int, ...], regions: int, channels: int, params: RoiAlignParams
) -> Launch:
    """It takes the result, the maps and the boxes."""
    per_region = sampling.bins_y * sampling.bins_x
    runs = blocks(regions * per_region, BINS)
    steps = min(max(runs * channels // MIN_PROGRAMS, 1), MAX_CHANNELS)
    group = CHANNELS_AT_ONCE * blocks(max(steps, blocks(channels, 2**16 - 1)), CHANNELS_AT_ONCE)
    spacing = (channels, 1) if params.axes == NHWC else (1, per_region)
    integers = sampling, strides, regions, channels, group, spacing
    constants = len(params.levels) > 1, BINS, CHANNELS_AT_ONCE
    return Launch(_pool_planes, (runs, blocks(channels, group)), BINS // 16, integers, constants, REGISTERS)


@triton.jit
def _offsets(place: tl.tensor, good: tl.tensor, pixels: tl.tensor, stride: tl.tensor) -> tl.tuple:
    """The taps of `formulas.taps`, with offsets for pixels. Those always exist, so no load needs a mask."""
    inside, low, high, low_weight, high_weight = _taps(tl.where(good, place, -2.0), pixels.to(tl.int32))
    return inside, low * stride.to(tl.int32), high * stride.to(tl.int32), low_weight, high_weight


@triton.jit
def _sample(plane: tl.tensor, y: tl.tuple, x: tl.tuple) -> tl.tensor:
    corners = (
        read_number(plane + (y[1] + x[1]), True),
        read_number(plane + (y[1] + x[2]), True),
        read_number(plane + (y[2] + x[1]), True),
        read_number(plane + (y[2] + x[2]), True),
    )
    return tl.where(y[0] & x[0], _blend((y[3], y[4]), (x[3], x[4]), corners), 0.0)


@Kernel
def _pool_planes(
    result: tl.tensor,
    maps: tl.tensor,
    boxes: tl.tensor,
    sampling: tl.tuple,
    strides: tl.tuple,
    regions: tl.tensor,
    channels: tl.tensor,
    group: tl.tensor,
    spacing: tl.tuple,  # of the result's bins, and of its channels
    PYRAMID: tl.constexpr,
    BINS: tl.constexpr,
    CHANNELS: tl.constexpr,
) -> None:
    thread = tl.arange(0, 2 * BINS)
    side, slot = thread & 1, (tl.program_id(0) * BINS + (thread >> 1)).to(tl.uint32)
    row, bin_x = slot // sampling.bins_x.to(tl.uint32), (slot % sampling.bins_x.to(tl.uint32)).to(tl.int32)
    region, bin_y = row // sampling.bins_y.to(tl.uint32), (row % sampling.bins_y.to(tl.uint32)).to(tl.int32)
    exists = region < regions
    member, good, image, down, across = read_region(
        boxes, region, exists, sampling, tl.full((), 2, tl.int32), False
    )
    if PYRAMID:  # noqa: SIM102 (only the outer test is made while compiling)
        if tl.max(member.to(tl.int32)) == 0:
            return
    x = _offsets(_position(across, bin_x, side), good, sampling.width, strides[2])
    upper = _offsets(_position(down, bin_y, 0 * side), good, sampling.height, strides[1])
    lower = _offsets(_position(down, bin_y, 0 * side + 1), good, sampling.height, strides[1])

    start = tl.program_id(1) * group
    count, planes = (
        tl.minimum(channels - start, group).to(tl.int32),
        maps + start * strides[3] + image * strides[0],
    )
    own = (
        result
        + region * (sampling.bins_y * sampling.bins_x * channels)
        + (bin_y * sampling.bins_x + bin_x) * spacing[0]
    )
    own += (start + side) * spacing[1]
    inverse = tl.where(good, 0.25, float("nan"))
    for first in range(0, count, CHANNELS):
        samples: tl.tuple = ()
        for i in tl.static_range(CHANNELS):
            plane = planes + tl.minimum(first + i, count - 1) * strides[3]
            samples += (_sample(plane, upper, x), _sample(plane, lower, x))
        for i in tl.static_range(0, CHANNELS, 2):
            total = tl.zeros((2 * BINS,), tl.float32)
            for j in tl.static_range(2):
                left, right = swapped(side, samples[2 * i + j], samples[2 * i + 2 + j])
                total = (total + left) + right
            write_number(own + (first + i) * spacing[1], total * inverse, member & (first + i + side < count))
