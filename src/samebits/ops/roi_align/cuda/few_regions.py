"""The gradient of a few regions, with no lists. After a fill with zeros, a program takes one hit pixel."""

import triton
import triton.language as tl

from samebits.ops.roi_align import formulas
from samebits.ops.roi_align.cuda.regions import SamplingParams, read_region
from samebits.ops.roi_align.params import RoiAlignParams, Shape
from samebits.runtime.cuda.formulas import compiled, divide
from samebits.runtime.cuda.inputs import read_number
from samebits.runtime.cuda.launch import Kernel, Launch, blocks
from samebits.runtime.cuda.outputs import write_number

MAX_SAMPLES = 1024  # of all regions. Where they are tiny, one pixel walks through all of them
CHANNELS, WARPS = 256, 2  # of a program

_position, _taps = map(compiled, (formulas.position, formulas.taps))


def are_few(regions: int, params: RoiAlignParams) -> bool:
    """A bin's samples must also be a power of two, whose inverse is exact."""
    samples = regions * params.bins[0] * params.bins[1] * params.ratio**2
    return params.ratio.bit_count() == 1 and samples <= MAX_SAMPLES


def summing(
    shape: Shape, sampling: SamplingParams, regions: int, grad_strides: tuple[int, ...], float64: bool
) -> Launch:
    """It takes a result of zeros, the bins' gradient and the boxes. The strides go region, y, x, channel."""
    grid = (
        4 * regions * sampling.bins_y * sampling.bins_x * sampling.ratio**2,
        blocks(shape.channels, CHANNELS),
    )
    integers = sampling, regions, shape.channels, grad_strides
    return Launch(_sum_hit_pixels, grid, WARPS, integers, (float64, shape.channels_last, CHANNELS))


@triton.jit
def _hit(axis: tl.tuple, bins: tl.tensor, sample: tl.tensor, own: tl.tensor, pixels: tl.tensor) -> tl.tuple:
    """Whether a sample hits coordinate `own`, with what weight, and whether again with a weight of 0."""
    place = _position(axis, bins, sample)
    inside, low, high, low_weight, high_weight = _taps(place, pixels.to(tl.int32))
    is_hit = inside & ((low == own) | (high == own))
    return is_hit, tl.where(low == own, low_weight, high_weight), low == high


@triton.jit
def _bins_that_hit(axis: tl.tuple, bins: tl.tensor, own: tl.tensor, pixels: tl.tensor) -> tl.tuple:
    """The first of them and their end, which is 0 for none."""
    first, end = tl.zeros_like(own), tl.zeros_like(own)
    for index in range(bins.to(tl.int32)):
        for sample in range(axis[2]):
            is_hit = _hit(axis, index, sample, own, pixels)[0]
            first, end = tl.where(is_hit & (end == 0), index, first), tl.where(is_hit, index + 1, end)
    return first, end


@triton.jit
def _coordinate(axis: tl.tuple, tap: tl.tensor, ratio: tl.tensor, pixels: tl.tensor) -> tl.tuple:
    """That of one of the taps along an axis, and whether it is a hit that those just before did not make."""
    sample, before = tap >> 1, tl.maximum((tap >> 1) - 1, 0)
    inside, low, high, _, _ = _taps(_position(axis, sample // ratio, sample % ratio), pixels.to(tl.int32))
    own = tl.where(tap % 2 == 0, low, high)
    was_hit = (sample > 0) & _hit(axis, before // ratio, before % ratio, own, pixels)[0]
    return own, inside & ~was_hit & ((tap % 2 == 0) | (low != high))


@triton.jit
def _add_region(
    total: tl.tensor, gradients: tl.tuple, axes: tl.tuple, y: tl.tensor, x: tl.tensor, sampling: tl.tuple
) -> tl.tensor:
    """Walks the bins that reach the pixel. A second hit adds a zero or a NaN, so its place is free."""
    first_bin, strides, is_channel = gradients
    down, across = axes
    top, bottom = _bins_that_hit(down, sampling.bins_y, y, sampling.height)
    left, right = _bins_that_hit(across, sampling.bins_x, x, sampling.width)
    inverse = divide(tl.full((), 1, total.dtype), (down[2] * across[2]).to(total.dtype))
    for i in range(top, bottom):
        for j in range(left, right):
            values = read_number(first_bin + (i * strides[1] + j * strides[2]), is_channel).to(total.dtype)
            for sample_y in range(down[2]):
                hit_y = _hit(down, i, sample_y, y, sampling.height)
                for sample_x in range(across[2]):
                    hit_x = _hit(across, j, sample_x, x, sampling.width)
                    is_hit = hit_y[0] & hit_x[0]
                    total = tl.where(is_hit, total + values * (hit_y[1] * hit_x[1]) * inverse, total)
                    total = tl.where(is_hit & (hit_y[2] | hit_x[2]), total + values * 0.0, total)
    return total


@Kernel
def _sum_hit_pixels(
    result: tl.tensor,
    grad: tl.tensor,
    boxes: tl.tensor,
    sampling: tl.tuple,
    regions: tl.tensor,
    channels: tl.tensor,
    strides: tl.tuple,
    FLOAT64: tl.constexpr,
    CHANNELS_LAST: tl.constexpr,
    CHANNELS: tl.constexpr,
) -> None:
    """There is a program for each tap of each sample. Those that share a pixel write the same sum."""
    number, ratio = tl.program_id(0), sampling.ratio.to(tl.int32)
    rows, columns = 2 * ratio * sampling.bins_y.to(tl.int32), 2 * ratio * sampling.bins_x.to(tl.int32)
    own = read_region(boxes, number // (rows * columns), number >= 0, sampling, ratio, FLOAT64)
    y, is_new_row = _coordinate(own[3], number // columns % rows, ratio, sampling.height)
    x, is_new_column = _coordinate(own[4], number % columns, ratio, sampling.width)
    if own[1] & is_new_row & is_new_column:
        channel = tl.program_id(1) * CHANNELS + tl.arange(0, CHANNELS)
        total = tl.zeros((CHANNELS,), tl.float64 if FLOAT64 else tl.float32)
        for region in range(regions.to(tl.int32)):
            row = tl.full((), 0, tl.int32) + region
            _, good, image, down, across = read_region(boxes, row, row >= 0, sampling, ratio, FLOAT64)
            if good & (image == own[2]):
                gradients = grad + row * strides[0] + channel * strides[3], strides, channel < channels
                total = _add_region(total, gradients, (down, across), y, x, sampling)
        plane, pixel = sampling.height * sampling.width, y * sampling.width + x
        place = pixel * channels + channel if CHANNELS_LAST else channel * plane + pixel
        write_number(result + own[2] * plane * channels + place, total, channel < channels)
