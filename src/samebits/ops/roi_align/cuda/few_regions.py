"""The gradient of a few regions, in one launch and with no lists. Nearly all of it is a fill with zeros."""

import triton
import triton.language as tl

from samebits.ops.roi_align import formulas
from samebits.ops.roi_align.cuda.regions import SamplingParams, read_region
from samebits.ops.roi_align.params import RoiAlignParams, Shape
from samebits.runtime.cuda.formulas import compiled, divide
from samebits.runtime.cuda.inputs import read_number
from samebits.runtime.cuda.launch import Kernel, Launch, blocks
from samebits.runtime.cuda.outputs import write_number
from samebits.runtime.cuda.vectors import tile_at

MAX_SAMPLES = 1024  # of all regions. Where they are tiny, one pixel walks through all of them
PIXELS, CHANNELS, WARPS, REGISTERS = 128, 16, 4, 96  # of a tile
PROGRAMS = 660  # as many as an H100 holds. Each goes through many tiles, and reads the regions for few

_PAST_ALL = tl.constexpr(2**36)
_position, _taps = map(compiled, (formulas.position, formulas.taps))


def are_few(regions: int, params: RoiAlignParams) -> bool:
    """A bin's samples must also be a power of two, whose inverse is exact."""
    samples = regions * params.bins[0] * params.bins[1] * params.ratio**2
    return params.ratio.bit_count() == 1 and samples <= MAX_SAMPLES


def filling(
    shape: Shape, sampling: SamplingParams, regions: int, grad_strides: tuple[int, ...], float64: bool
) -> Launch:
    """It takes the result, the bins' gradient and the boxes. The strides go region, y, x, channel."""
    tiles = shape.images * blocks(shape.height * shape.width, PIXELS) * blocks(shape.channels, CHANNELS)
    integers = sampling, regions, shape.channels, grad_strides, tiles
    constants = float64, shape.channels_last, PIXELS, CHANNELS
    return Launch(_fill_and_add, (min(tiles, PROGRAMS), 1), WARPS, integers, constants, REGISTERS)


@triton.jit
def _hit(axis: tl.tuple, bins: tl.tensor, sample: tl.tensor, own: tl.tensor, pixels: tl.tensor) -> tl.tuple:
    """Whether a sample hits coordinate `own`, with what weight, and whether again with a weight of 0."""
    place = tl.broadcast(_position(axis, bins, sample), own)[0]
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
def _reach(
    regions: tl.tuple, band: tl.tuple, DOWN: tl.constexpr, FLOAT64: tl.constexpr, LANES: tl.constexpr
) -> tl.tuple:
    """The first and last row or column of the samples that hit a `band`. Rows count through all images."""
    boxes, count, sampling = regions
    ratio, size = sampling.ratio.to(tl.int32), sampling.height if DOWN else sampling.width
    per_region = (sampling.bins_y if DOWN else sampling.bins_x).to(tl.int32) * ratio
    first, last = tl.full((LANES,), _PAST_ALL, tl.int64), tl.full((LANES,), -1, tl.int64)
    for start in range(0, count * per_region, LANES):
        index = start + tl.arange(0, LANES)
        row = index // per_region
        _, good, image, down, across = read_region(boxes, row, row < count, sampling, ratio, FLOAT64)
        place = _position(down if DOWN else across, index % per_region // ratio, index % ratio)
        inside, low, high, _, _ = _taps(place, size.to(tl.int32))
        origin = image * size * DOWN
        hits = good & inside & (origin + high >= band[0]) & (origin + low <= band[1])
        first = tl.where(hits, tl.minimum(origin + low, first), first)
        last = tl.where(hits, tl.maximum(origin + high, last), last)
    return tl.min(first), tl.max(last)


@triton.jit
def _add_region(
    total: tl.tensor, gradients: tl.tuple, axes: tl.tuple, y: tl.tensor, x: tl.tensor, sampling: tl.tuple
) -> tl.tensor:
    """Each pixel walks the bins that reach it. A second hit adds a zero or a NaN, so its place is free."""
    region, strides, channel, is_channel = gradients
    down, across = axes
    top, bottom = _bins_that_hit(down, sampling.bins_y, y, sampling.height)
    left, right = _bins_that_hit(across, sampling.bins_x, x, sampling.width)
    rows, columns = tl.where(right > 0, bottom - top, 0), tl.where(bottom > 0, right - left, 0)
    inverse, most_columns = (
        divide(tl.full((), 1, total.dtype), (down[2] * across[2]).to(total.dtype)),
        tl.max(columns),
    )
    for i in range(tl.max(rows)):
        for j in range(most_columns):
            exists = (i < rows) & (j < columns)
            own_bin = region + ((top + i) * strides[1] + (left + j) * strides[2])
            addresses, mask = tile_at(own_bin, channel * strides[3], exists, is_channel, 0, False)
            values = read_number(addresses, mask).to(total.dtype)
            hits_twice = rows < 0
            for sample_y in range(down[2]):
                hit_y = _hit(down, top + i, sample_y, y, sampling.height)
                for sample_x in range(across[2]):
                    hit_x = _hit(across, left + j, sample_x, x, sampling.width)
                    is_hit = exists & hit_y[0] & hit_x[0]
                    total = tl.where(is_hit, total + values * (hit_y[1] * hit_x[1]) * inverse, total)
                    hits_twice |= is_hit & (hit_y[2] | hit_x[2])
            total = tl.where(hits_twice, total + values * 0.0, total)
    return total


@Kernel
def _fill_and_add(
    result: tl.tensor,
    grad: tl.tensor,
    boxes: tl.tensor,
    sampling: tl.tuple,
    regions: tl.tensor,
    channels: tl.tensor,
    strides: tl.tuple,
    all_tiles: tl.tensor,
    FLOAT64: tl.constexpr,
    CHANNELS_LAST: tl.constexpr,
    PIXELS: tl.constexpr,
    CHANNELS: tl.constexpr,
) -> None:
    """Pixels count fastest, so that some programs are always writing zeros while others make sums."""
    plane, width, ratio = sampling.height * sampling.width, sampling.width, sampling.ratio.to(tl.int32)
    tiles, given = tl.cdiv(plane, PIXELS), (boxes, regions.to(tl.int32), sampling)
    top, bottom = _reach(given, (0, _PAST_ALL), True, FLOAT64, PIXELS)
    left, right = _reach(given, (0, _PAST_ALL), False, FLOAT64, PIXELS)
    for number in range(tl.program_id(0), all_tiles, tl.num_programs(0)):
        image, first = number // tiles % sampling.images, number % tiles * PIXELS
        group = (number // tiles // sampling.images).to(tl.int32)
        pixel, channel = (
            first + tl.arange(0, PIXELS)[:, None],
            group * CHANNELS + tl.arange(0, CHANNELS)[None, :],
        )
        rows = result + image * plane * channels + (pixel * channels if CHANNELS_LAST else pixel)
        columns = channel if CHANNELS_LAST else channel * plane
        start, column = image * plane + first, first % width
        is_hit = (start + PIXELS > top * width) & (start < (bottom + 1) * width)
        is_hit &= column + PIXELS > tl.where(column <= right, left, left + width)
        if is_hit & (regions > 1):
            band = start // width, (start + PIXELS - 1) // width
            is_hit = _reach(given, band, True, FLOAT64, PIXELS)[1] >= 0
        if is_hit:
            along = column.to(tl.int32) + tl.arange(0, PIXELS)[:, None]
            y, x = (first // width).to(tl.int32) + along // width.to(tl.int32), along % width.to(tl.int32)
            total = tl.zeros((PIXELS, CHANNELS), tl.float64 if FLOAT64 else tl.float32)
            for region in range(regions.to(tl.int32)):
                row = tl.full((), 0, tl.int32) + region
                _, good, own, down, across = read_region(boxes, row, row >= 0, sampling, ratio, FLOAT64)
                if good & (own == image):
                    gradients = grad + region * strides[0], strides, channel, channel < channels
                    total = _add_region(total, gradients, (down, across), y, x, sampling)
            addresses, mask = tile_at(rows, columns, pixel < plane, channel < channels, CHANNELS_LAST, False)
            write_number(addresses, total, mask)
        else:
            addresses, mask = tile_at(rows, columns, pixel < plane, channel < channels, CHANNELS_LAST, False)
            tl.store(addresses, 0.0, mask)
