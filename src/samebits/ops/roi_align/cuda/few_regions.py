"""The gradient of a few regions, in one launch and with no lists.

The first programs sum the pixels that are hit. Meanwhile the others write zeros around those pixels.
"""

from typing import NamedTuple

import triton.language as tl

from samebits.ops.roi_align.cuda.hit_masks import hit_mask
from samebits.ops.roi_align.cuda.hit_pixels import sum_pixels
from samebits.ops.roi_align.cuda.regions import SamplingParams
from samebits.ops.roi_align.params import RoiAlignParams, Shape
from samebits.runtime.cuda.indices import narrow, reciprocal, split
from samebits.runtime.cuda.launch import Kernel, Launch, blocks
from samebits.runtime.cuda.outputs import write_number

MAX_REGIONS = 8  # a program that sums reads them all. No more than a warp's lanes
MAX_SAMPLES = 1024  # of all regions. Where they are tiny, one pixel walks through all of them
WARPS, REGISTERS = 1, 96  # most of the work is on scalars, which each warp would repeat
# Of a program that sums: its taps along x, and its channels. Threads lie where memory is contiguous.
PLANAR_SUMS, PACKED_SUMS = (16, 16), (1, 128)
# Of a program that writes zeros: its pixels, its channels, and how many of those it writes at once.
PLANAR_TILE, PACKED_TILE, THIN_PACKED_TILE = (64, 32, 1), (8, 256, 64), (32, 32, 8)


class Programs(NamedTuple):
    runs: int  # of taps along x, in all rows of all regions
    summing: int  # one for each run and block of channels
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
    sums, tile = (PACKED_SUMS, packed) if channels_last else (PLANAR_SUMS, PLANAR_TILE)
    rows, columns = (2 * sampling.ratio * bins for bins in (sampling.bins_y, sampling.bins_x))
    runs = regions * rows * blocks(columns, sums[0])
    tiles, deep = blocks(height * width, tile[0]), blocks(channels, tile[1])
    summing = runs * blocks(channels, sums[1])
    programs = Programs(runs, summing, tiles, reciprocal(tiles), deep, reciprocal(deep))
    integers = sampling, regions, channels, grad_strides, programs
    constants = float64, channels_last, sampling.ratio, *sums, *tile
    return Launch(
        _write_gradient, (summing + images * deep * tiles, 1), WARPS, integers, constants, REGISTERS
    )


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
    TAPS: tl.constexpr,
    CHANNELS: tl.constexpr,
    PIXELS: tl.constexpr,
    DEPTH: tl.constexpr,
    LANES: tl.constexpr,
) -> None:
    """The two kinds of program share no value, so neither waits for the other."""
    number, runs = tl.program_id(0), narrow(programs.runs)
    regions = boxes, narrow(count), sampling, tl.full((), RATIO, tl.int32)
    if number < programs.summing:
        channel, run = number // runs * CHANNELS + tl.arange(0, CHANNELS)[None, :], number % runs
        sum_pixels(result, (grad, strides), regions, run, channel, channels, FLOAT64, CHANNELS_LAST, TAPS)
    else:
        slab, tile = split(number - narrow(programs.summing), programs.tiles, programs.per_tiles)
        image, block = split(slab, programs.blocks, programs.per_blocks)
        plane, first = sampling.height * sampling.width, tile.to(tl.int64) * PIXELS
        pixel, lanes = tl.arange(0, PIXELS)[:, None], tl.arange(0, LANES)[None, :]
        is_zero = ~hit_mask(regions, (image, first, PIXELS), pixel, FLOAT64)
        is_zero &= pixel < narrow(tl.minimum(plane - first, PIXELS))
        start = result + image * plane * channels
        zeros = tl.zeros((PIXELS, LANES), tl.float64 if FLOAT64 else tl.float32)
        for done in range(block * DEPTH, tl.minimum((block + 1) * DEPTH, narrow(channels)), LANES):
            if CHANNELS_LAST:
                places = start + (first * channels + done) + (pixel * narrow(channels) + lanes)
                write_number(places, zeros, is_zero & (done + lanes < narrow(channels)))
            else:
                write_number(start + (done * plane + first) + pixel, zeros, is_zero)
