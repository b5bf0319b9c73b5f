"""The gradient of a few regions, in one launch and with no lists.

The first programs each sum a pixel that is hit. Meanwhile the others write zeros around those pixels.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from samebits.ops.roi_align import formulas
from samebits.ops.roi_align.cuda.regions import SamplingParams, read_region
from samebits.ops.roi_align.params import RoiAlignParams, Shape
from samebits.runtime.cuda.formulas import compiled, divide
from samebits.runtime.cuda.indices import narrow, reciprocal, split
from samebits.runtime.cuda.inputs import read_number
from samebits.runtime.cuda.launch import Kernel, Launch, blocks
from samebits.runtime.cuda.outputs import write_number

MAX_REGIONS = 8  # a program that sums reads them all. No more than a warp's lanes
MAX_SAMPLES = 1024  # of all regions. Where they are tiny, one pixel walks through all of them
WARPS, REGISTERS = 1, 96  # most of the work is on scalars, which each warp would repeat
CHANNELS = 256  # of a program that sums
# Of a program that writes zeros: its pixels, its channels, and how many of those it writes at once.
PLANAR_TILE = 64, 32, 1
PACKED_TILE = 8, 256, 64
THIN_PACKED_TILE = 32, 32, 8

_bin_start, _position, _taps = map(compiled, (formulas.bin_start, formulas.position, formulas.taps))


class Programs(NamedTuple):
    taps: int
    summing: int  # one for each tap and block of channels
    tiles: int  # of pixels, in each image
    per_tiles: int
    blocks: int  # of channels, for the zeros
    per_blocks: int


def are_few(regions: int, params: RoiAlignParams) -> bool:
    """A bin's samples must also be a power of two, whose inverse is exact."""
    samples = regions * params.bins[0] * params.bins[1] * params.ratio**2
    return params.ratio.bit_count() == 1 and samples <= MAX_SAMPLES and regions <= MAX_REGIONS


def writing(
    shape: Shape, sampling: SamplingParams, regions: int, grad_strides: tuple[int, ...], float64: bool
) -> Launch:
    """It takes the result, the bins' gradient and the boxes. The strides go region, y, x, channel."""
    images, height, width, channels, channels_last = shape
    packed = PACKED_TILE if channels > THIN_PACKED_TILE[1] else THIN_PACKED_TILE
    tile = packed if channels_last else PLANAR_TILE
    taps = 4 * regions * sampling.bins_y * sampling.bins_x * sampling.ratio**2
    tiles, deep = blocks(height * width, tile[0]), blocks(channels, tile[1])
    programs = Programs(
        taps, taps * blocks(channels, CHANNELS), tiles, reciprocal(tiles), deep, reciprocal(deep)
    )
    grid = programs.summing + images * deep * tiles, 1
    integers = sampling, regions, channels, grad_strides, programs
    return Launch(
        _write_gradient,
        grid,
        WARPS,
        integers,
        (float64, channels_last, sampling.ratio, CHANNELS, *tile),
        REGISTERS,
    )


@triton.jit
def _taps_of(axis: tl.tuple, sample: tl.tensor, pixels: tl.tensor) -> tl.tuple:
    """Samples count across all of a region's bins."""
    return _taps(_position(axis, sample // axis[2], sample % axis[2]), narrow(pixels))


@triton.jit
def _hit(axis: tl.tuple, sample: tl.tensor, own: tl.tensor, pixels: tl.tensor) -> tl.tuple:
    """Whether a sample hits coordinate `own`, with what weight, and whether again with a weight of 0."""
    inside, low, high, low_weight, high_weight = _taps_of(axis, sample, pixels)
    is_hit = inside & ((low == own) | (high == own))
    return is_hit, tl.where(low == own, low_weight, high_weight), low == high


@triton.jit
def _samples_that_hit(axis: tl.tuple, bins: tl.tensor, own: tl.tensor, pixels: tl.tensor) -> tl.tuple:
    """The first of them and their end, which is 0 for none."""
    count = narrow(bins) * axis[2]
    first, end = count, tl.zeros_like(count)
    for done in range(0, count, 32):
        sample = done + tl.arange(0, 32)
        is_hit = _hit(axis, sample, own, pixels)[0] & (sample < count)
        first = tl.minimum(first, tl.min(tl.where(is_hit, sample, count)))
        end = tl.maximum(end, tl.max(tl.where(is_hit, sample + 1, 0)))
    return first, end


@triton.jit
def _coordinate(axis: tl.tuple, tap: tl.tensor, pixels: tl.tensor) -> tl.tuple:
    """That of one of the taps along an axis, and whether it is a hit that those just before did not make."""
    sample = tap >> 1
    inside, low, high, _, _ = _taps_of(axis, sample, pixels)
    own = tl.where(tap % 2 == 0, low, high)
    was_hit = (sample > 0) & _hit(axis, tl.maximum(sample - 1, 0), own, pixels)[0]
    return own, inside & ~was_hit & ((tap % 2 == 0) | (low != high))


@triton.jit
def _add_region(
    total: tl.tensor, gradients: tl.tuple, axes: tl.tuple, y: tl.tensor, x: tl.tensor, sampling: tl.tuple
) -> tl.tensor:
    """Walks the samples that reach the pixel. A second hit adds a zero or a NaN, so its place is free."""
    first_bin, strides, is_channel = gradients
    down, across = axes
    top, bottom = _samples_that_hit(down, sampling.bins_y, y, sampling.height)
    left, right = _samples_that_hit(across, sampling.bins_x, x, sampling.width)
    ratio = down[2]
    inverse = divide(tl.full((), 1, total.dtype), (ratio * ratio).to(total.dtype))
    for i in range(top // ratio, tl.cdiv(bottom, ratio)):
        for j in range(left // ratio, tl.cdiv(right, ratio)):
            values = read_number(first_bin + (i * strides[1] + j * strides[2]), is_channel).to(total.dtype)
            for sample_y in range(tl.maximum(top, i * ratio), tl.minimum(bottom, (i + 1) * ratio)):
                hit_y = _hit(down, sample_y, y, sampling.height)
                for sample_x in range(tl.maximum(left, j * ratio), tl.minimum(right, (j + 1) * ratio)):
                    hit_x = _hit(across, sample_x, x, sampling.width)
                    if hit_y[0] & hit_x[0]:
                        total += values * (hit_y[1] * hit_x[1]) * inverse
                        if hit_y[2] | hit_x[2]:
                            total += values * 0.0
    return total


@triton.jit
def _sum_pixel(
    result: tl.tensor,
    gradient: tl.tuple,
    regions: tl.tuple,
    tap: tl.tensor,
    channel: tl.tensor,
    channels: tl.tensor,
    FLOAT64: tl.constexpr,
    CHANNELS_LAST: tl.constexpr,
) -> None:
    """That of one tap of one sample. Taps that share a pixel write the same sum."""
    grad, strides = gradient
    boxes, count, sampling, ratio = regions
    rows, columns = 2 * ratio * narrow(sampling.bins_y), 2 * ratio * narrow(sampling.bins_x)
    own = read_region(boxes, tap // (rows * columns), tap >= 0, sampling, ratio, FLOAT64)
    y, is_new_row = _coordinate(own[3], tap // columns % rows, sampling.height)
    x, is_new_column = _coordinate(own[4], tap % columns, sampling.width)
    if own[1] & is_new_row & is_new_column:
        total = tl.zeros(channel.shape, tl.float64 if FLOAT64 else tl.float32)
        for region in range(count):
            row = tl.full((), 0, tl.int32) + region
            _, good, image, down, across = read_region(boxes, row, row >= 0, sampling, ratio, FLOAT64)
            if good & (image == own[2]):
                gradients = grad + row * strides[0] + channel * strides[3], strides, channel < channels
                total = _add_region(total, gradients, (down, across), y, x, sampling)
        plane, pixel = sampling.height * sampling.width, y * sampling.width + x
        place = pixel * channels + channel if CHANNELS_LAST else channel * plane + pixel
        write_number(result + own[2] * plane * channels + place, total, channel < channels)


@triton.jit
def _may_reach(regions: tl.tuple, row: tl.tensor, tile: tl.tuple, FLOAT64: tl.constexpr) -> tl.tensor:
    """Whether a region may hit one of a tile's rows. It is all that most programs do before they write.

    Rounding keeps every sample between `start` and `end`. One hits no row over 1 above it or 2 below it.
    Half a row is far more than the products below can be off by.
    """
    boxes, _count, sampling, ratio = regions
    own_image, first, pixels = tile
    _, _, image, down, _ = read_region(boxes, row, row >= 0, sampling, ratio, FLOAT64)
    start, end = down[0], _bin_start(down, narrow(sampling.bins_y) - 1) + down[1]
    width, first = narrow(sampling.width).to(start.dtype), first.to(start.dtype)
    ends_after = (tl.maximum(start, end) + 3.5) * width >= first
    starts_before = (tl.minimum(start, end) - 1.5) * width <= first + pixels
    return (image == own_image) & ends_after & starts_before


@triton.jit
def _are_tapped(axis: tl.tuple, bins: tl.tensor, coordinates: tl.tensor, pixels: tl.tensor) -> tl.tensor:
    found = coordinates < 0
    for sample in range(axis[2]):  # outermost, since it takes a division
        for index in range(narrow(bins)):
            inside, low, _, _, _ = _taps(_position(axis, index, sample), narrow(pixels))
            found |= (coordinates - tl.where(inside, low, -2)).to(tl.uint32) < 2
    return found


@triton.jit
def _are_hit(regions: tl.tuple, tile: tl.tuple, pixel: tl.tensor, FLOAT64: tl.constexpr) -> tl.tensor:
    """`tile` is its image, first pixel and size, and `pixel` counts from that first one."""
    boxes, count, sampling, ratio = regions
    are_hit = pixel < 0
    rows = tl.minimum(tl.arange(0, 32), count - 1)  # a masked lane's zeros would slow the division
    end = tl.max(tl.where(_may_reach(regions, rows, tile, FLOAT64), rows + 1, 0))
    if end > 0:
        width, top = narrow(sampling.width), tile[1] // sampling.width
        along = narrow(tile[1] - top * sampling.width) + pixel
        y, x = narrow(top) + along // width, along % width
        for region in range(end):
            row = tl.full((), 0, tl.int32) + region
            _, good, _, down, across = read_region(boxes, row, row >= 0, sampling, ratio, FLOAT64)
            if good & _may_reach(regions, row, tile, FLOAT64):
                in_rows = _are_tapped(down, sampling.bins_y, y, sampling.height)
                are_hit |= in_rows & _are_tapped(across, sampling.bins_x, x, sampling.width)
    return are_hit


@Kernel
def _write_gradient(
    result: tl.tensor,
    grad: tl.tensor,
    boxes: tl.tensor,
    sampling: tl.tuple,
    count: tl.tensor,
    channels: tl.tensor,
    strides: tl.tuple,
    programs: tl.tuple,
    FLOAT64: tl.constexpr,
    CHANNELS_LAST: tl.constexpr,
    RATIO: tl.constexpr,
    CHANNELS: tl.constexpr,
    PIXELS: tl.constexpr,
    DEPTH: tl.constexpr,
    LANES: tl.constexpr,
) -> None:
    """The two kinds of program share no value, so neither waits for the other."""
    number, taps = tl.program_id(0), narrow(programs.taps)
    regions = boxes, narrow(count), sampling, tl.full((), RATIO, tl.int32)
    if number < programs.summing:
        channel = number // taps * CHANNELS + tl.arange(0, CHANNELS)
        _sum_pixel(result, (grad, strides), regions, number % taps, channel, channels, FLOAT64, CHANNELS_LAST)
    else:
        slab, tile = split(number - narrow(programs.summing), programs.tiles, programs.per_tiles)
        image, block = split(slab, programs.blocks, programs.per_blocks)
        plane, first = sampling.height * sampling.width, tile.to(tl.int64) * PIXELS
        pixel, lanes = tl.arange(0, PIXELS)[:, None], tl.arange(0, LANES)[None, :]
        is_zero = ~_are_hit(regions, (image, first, PIXELS), pixel, FLOAT64)
        is_zero &= pixel < narrow(tl.minimum(plane - first, PIXELS))
        start = result + image * plane * channels
        zeros = tl.zeros((PIXELS, LANES), tl.float64 if FLOAT64 else tl.float32)
        for done in range(block * DEPTH, tl.minimum((block + 1) * DEPTH, narrow(channels)), LANES):
            if CHANNELS_LAST:
                places = start + (first * channels + done) + (pixel * narrow(channels) + lanes)
                write_number(places, zeros, is_zero & (done + lanes < narrow(channels)))
            else:
                write_number(start + (done * plane + first) + pixel, zeros, is_zero)
