"""Each pixel adds up its own list of contributions, so no float is atomic."""

from typing import Any, NamedTuple

import triton
import triton.language as tl

from samebits.ops.roi_align.cuda import contribution_plan
from samebits.ops.roi_align.cuda.contribution_lists import LONG_LISTS, weights_of, words_of
from samebits.ops.roi_align.cuda.contribution_plan import Window
from samebits.ops.roi_align.cuda.regions import SamplingParams, divided
from samebits.ops.roi_align.params import Shape
from samebits.runtime.cuda.indices import reciprocal, split
from samebits.runtime.cuda.inputs import read_number
from samebits.runtime.cuda.lanes import prefetch
from samebits.runtime.cuda.launch import Integers, Kernel, Launch, blocks
from samebits.runtime.cuda.outputs import write_number, write_tile
from samebits.runtime.cuda.scalars import from_bits, to_bits
from samebits.runtime.cuda.vectors import aligned, multiple, read_four, vector_width

# A program's pixels, its channels, the contributions it loads ahead of adding them, and its warps: the first
# whose channels the gradient more than half fills, or else the last. A program's pixels move in lockstep, so
# fewer are quicker: on an H100 the benchmark's sums take 102 µs with one. NCHW needs a row of them to write:
# 154 µs.
PACKED_TILES = ((1, 256, 2, 1), (8, 128, 2, 4), (16, 32, 4, 4), (64, 4, 4, 2))
PLANAR_TILES = ((8, 256, 2, 8), (16, 64, 2, 4), (16, 32, 4, 4), (64, 4, 4, 2))
LONG_TILE = 1, 128, 64, 4
LONG_PROGRAMS = 528
SHORT_REGISTERS, LONG_REGISTERS = 64, 255

_FAR = tl.constexpr(128)  # contributions ahead, a long list asks the cache for its values


class Lists(NamedTuple):
    """The sections of scratch memory that the sums read."""

    weights: int
    bins: int
    divisors: int
    starts: int
    lengths: int
    long_lists: int


class Target(NamedTuple):
    """A window of the gradient, in values."""

    start: int
    pixels: int  # of each image
    image_stride: int
    channel_stride: int
    channels: int
    tiles: int  # of each image
    per_tiles: int
    skipped: int  # the values of the bins' gradient that come before the tensor given for it


def summing_launches(
    shape: Shape,
    sampling: SamplingParams,
    window: Window,
    sections: Any,
    contributions: int,
    resumes: bool,
    float64: bool,
    bins_are_aligned: bool,
    skipped: int = 0,
) -> list[Launch]:
    """They take the result, the totals so far, the packed bins and scratch memory.

    `sections` has at least the fields of `Lists`.
    """
    lists = Lists._make(getattr(sections, name) for name in Lists._fields)
    _, height, width, channels, channels_last = shape
    plane, pixels, long_list = height * width, window.rows * width, contribution_plan.LONG_LIST
    start = window.first_image * plane * channels + window.top * width * (channels if channels_last else 1)
    options = float64, contribution_plan.divides(sampling), channels_last, resumes
    for tile in PACKED_TILES if channels_last else PLANAR_TILES:
        if tile[1] < 2 * channels:
            break
    tiles = blocks(pixels, tile[0])
    target = Target(start, pixels, plane * channels, plane, channels, tiles, reciprocal(tiles), skipped)
    integers: Integers = lists, target, *to_bits(1 / max(sampling.ratio, 1) ** 2)
    grid, read = (window.images * tiles, blocks(channels, tile[1])), vector_width(bins_are_aligned, channels)
    write = read if channels_last else vector_width(True, start, pixels, plane)
    constants = *options, read, write, channels % tile[1] == 0, *tile[:3]
    short = Launch(
        _add_short_lists,
        grid,
        tile[3],
        (*integers, long_list),
        constants,
        128 if float64 else SHORT_REGISTERS,
    )
    if contributions <= long_list:
        return [short]
    grid = min(contributions // long_list, LONG_PROGRAMS), blocks(channels, LONG_TILE[1])
    return [
        short,
        Launch(_add_long_lists, grid, LONG_TILE[3], integers, (*options, *LONG_TILE[1:3]), LONG_REGISTERS),
    ]


@triton.jit
def _load_run(values: tl.tensor, left: tl.tensor, other: tl.constexpr, AHEAD: tl.constexpr) -> tl.tuple:
    """The next values of a list that has `left` more, or that is known to have enough if that is None."""
    run: tl.tuple = ()
    for i in tl.static_range(AHEAD):
        value = tl.load(values + i) if left is None else tl.load(values + i, left > i, other)
        run += (value,)
    return run


@triton.jit
def _load_gradients(gradients: tl.tuple, bins: tl.tuple, left: tl.tensor, AHEAD: tl.constexpr) -> tl.tuple:
    first_bin, channels = gradients
    run: tl.tuple = ()
    for i in tl.static_range(AHEAD):
        addresses = first_bin + bins[i].to(tl.uint32).to(tl.int64) * channels.to(tl.uint32).to(tl.int64)
        run += (read_number(addresses, True if left is None else left > i),)
    return run


@triton.jit
def _add_run(
    total: tl.tensor,
    values: tl.tuple,
    weights: tl.tuple,
    divisors: tl.tuple,
    inverse: tl.tensor,
    DIVIDES: tl.constexpr,
) -> tl.tensor:
    for i in tl.static_range(len(values)):
        product = values[i].to(total.dtype) * weights[i]
        total += divided(product, divisors[i].to(total.dtype)) if DIVIDES else product * inverse
    return total


@triton.jit
def _open_lists(scratch: tl.tensor, sections: tl.tuple, start: tl.tensor, FLOAT64: tl.constexpr) -> tl.tuple:
    """The bins, weights and divisors of the lists that begin at `start`."""
    words = words_of(scratch) + start
    return words + sections.bins, weights_of(scratch, sections, FLOAT64) + start, words + sections.divisors


@triton.jit
def _add_lists(
    total: tl.tensor,
    gradients: tl.tuple,
    lists: tl.tuple,
    length: tl.tensor,
    longest: tl.tensor,
    inverse: tl.tensor,
    DIVIDES: tl.constexpr,
    AHEAD: tl.constexpr,
) -> tl.tensor:
    """Each add waits for the last, but no load does. Past a list's end come +0s, which change no sum."""
    bins = _load_run(lists[0], None, 0, AHEAD)  # scratch memory has room for these to overshoot
    for done in range(0, longest, AHEAD):
        values = _load_gradients(gradients, bins, length - done, AHEAD)
        weights = _load_run(lists[1] + done, length - done, 0.0, AHEAD)
        divisors = _load_run(lists[2] + done, length - done, 1, AHEAD) if DIVIDES else weights
        bins = _load_run(lists[0] + done + AHEAD, None, 0, AHEAD)
        total = _add_run(total, values, weights, divisors, inverse, DIVIDES)
    return total


@triton.jit
def _locate(
    target: tl.tuple,
    image: tl.tensor,
    pixel: tl.tensor,
    channel: tl.tensor,
    CHANNELS_LAST: tl.constexpr,
    WIDTH: tl.constexpr,
) -> tl.tuple:
    """The offsets of the image, of each pixel in it, and of each channel."""
    first = target.start + image.to(tl.int64) * target.image_stride
    if CHANNELS_LAST:
        offsets = first, pixel.to(tl.int64) * multiple(target.channels, WIDTH), channel
    else:
        offsets = first, pixel, channel.to(tl.int64) * multiple(target.channel_stride, WIDTH)
    return offsets


@Kernel
def _add_short_lists(
    result: tl.tensor,
    totals: tl.tensor,
    bins: tl.tensor,
    scratch: tl.tensor,
    sections: tl.tuple,
    target: tl.tuple,
    inverse: tl.tensor,  # of a bin's samples, as bits
    long_list: tl.tensor,
    FLOAT64: tl.constexpr,
    DIVIDES: tl.constexpr,
    CHANNELS_LAST: tl.constexpr,
    RESUMES: tl.constexpr,  # from the sums of earlier chunks, in `totals`
    READ: tl.constexpr,  # the width of a vector, as is the next
    WRITE: tl.constexpr,
    FILLED: tl.constexpr,  # every program has all its channels
    PIXELS: tl.constexpr,
    CHANNELS: tl.constexpr,
    AHEAD: tl.constexpr,
) -> None:
    """It takes a long list for an empty one. The next launch writes that pixel again."""
    pixels = multiple(target.pixels.to(tl.int32), 1 if CHANNELS_LAST else WRITE)
    channels = multiple(target.channels.to(tl.int32), READ)
    image, tile = split(tl.program_id(0), target.tiles, target.per_tiles)
    pixel = tile * PIXELS + tl.arange(0, PIXELS)[:, None]
    first_channel, lanes = tl.program_id(1) * CHANNELS, tl.arange(0, CHANNELS)[None, :]
    own_words = words_of(scratch) + (image * pixels + pixel)
    start = tl.load(own_words + sections.starts, pixel < pixels, 0)
    length = tl.load(own_words + sections.lengths, pixel < pixels, 0)
    length = tl.where(length <= long_list.to(tl.int32), length, 0)
    longest = tl.max(length)

    first, rows, columns = _locate(target, image, pixel, first_channel + lanes, CHANNELS_LAST, WRITE)
    mask = pixel < pixels if FILLED else (pixel < pixels) & (first_channel + lanes < channels)
    total = tl.zeros((PIXELS, CHANNELS), tl.float64 if FLOAT64 else tl.float32)
    if RESUMES:
        if result.dtype == totals.dtype:  # noqa: SIM102 (only the outer test is made while compiling)
            if longest == 0:
                return
        total = tl.load(aligned(totals, first, WRITE) + rows + columns, mask, 0.0)
    if not FILLED:
        lanes %= channels - first_channel  # spare ones repeat, and need no mask
    gradients = aligned(bins, first_channel - target.skipped, READ) + lanes, channels
    lists = _open_lists(scratch, sections, start, FLOAT64)
    total = _add_lists(total, gradients, lists, length, longest, from_bits(inverse, FLOAT64), DIVIDES, AHEAD)
    write_tile(aligned(result, first, WRITE) + rows, columns, total, mask, WRITE == 1 and not CHANNELS_LAST)


@triton.jit
def _load_fours(values: tl.tensor, like: tl.tensor, AHEAD: tl.constexpr) -> tl.tuple:
    """The same run for each thread. A warp's time goes by its number of loads."""
    run: tl.tuple = ()
    for i in tl.static_range(0, AHEAD, 4):
        run += read_four(values + i, tl.zeros_like(like))
    return run


@triton.jit
def _row_of(gradients: tl.tuple, own_bin: tl.tensor) -> tl.tensor:
    """In bytes, an address takes one instruction and not four."""
    first_bin, channels = gradients
    pitch = (
        (channels * (first_bin.dtype.scalar.element_ty.primitive_bitwidth // 8)).to(tl.uint32).to(tl.int64)
    )
    return (first_bin.to(tl.int64) + own_bin.to(tl.uint32).to(tl.int64) * pitch).to(first_bin.dtype.scalar)


@triton.jit
def _prefetch_lists(lists: tl.tuple, places: tl.tensor, length: tl.tensor, AHEAD: tl.constexpr) -> tl.tuple:
    """The bins of a step that is far ahead, a lane for each. Its weights and later bins are asked for."""
    bins: tl.tuple = ()
    for first in tl.static_range(0, AHEAD, 32):
        own = tl.minimum(places + first, length - 1)
        bins += (tl.load(lists[0] + own),)
        prefetch(lists[1] + own)
        prefetch(lists[0] + tl.minimum(own + _FAR, length - 1))
    return bins


@Kernel
def _add_long_lists(
    result: tl.tensor,
    totals: tl.tensor,
    bins: tl.tensor,
    scratch: tl.tensor,
    sections: tl.tuple,
    target: tl.tuple,
    inverse: tl.tensor,
    FLOAT64: tl.constexpr,
    DIVIDES: tl.constexpr,
    CHANNELS_LAST: tl.constexpr,
    RESUMES: tl.constexpr,
    CHANNELS: tl.constexpr,
    AHEAD: tl.constexpr,
) -> None:
    """A thread has one channel of one pixel, which leaves it the registers to load far ahead."""
    words, pixels, channels = words_of(scratch), target.pixels.to(tl.int32), target.channels.to(tl.int32)
    channel = tl.program_id(1) * CHANNELS + tl.arange(0, CHANNELS)
    gradients = bins - target.skipped + channel % channels, channels
    inverse, lane = from_bits(inverse, FLOAT64), tl.arange(0, CHANNELS) % 32
    for slot in range(tl.program_id(0), tl.load(words + LONG_LISTS), tl.num_programs(0)):
        pixel = tl.load(words + sections.long_lists + slot)
        start, length = tl.load(words + sections.starts + pixel), tl.load(words + sections.lengths + pixel)
        first, row, columns = _locate(target, pixel // pixels, pixel % pixels, channel, CHANNELS_LAST, 1)
        total = tl.zeros((CHANNELS,), tl.float64 if FLOAT64 else tl.float32)
        if RESUMES:
            total = tl.load(totals + first + row + columns, channel < channels, 0.0)
        lists, head = _open_lists(scratch, sections, start, FLOAT64), -start & 3
        total = _add_lists(total, gradients, lists, head, head, inverse, DIVIDES, 4)
        start, length = start + head, length - head
        lists, whole = _open_lists(scratch, sections, start, FLOAT64), length - length % AHEAD
        far_bins = _prefetch_lists(lists, lane, length, AHEAD)
        for done in range(0, whole, AHEAD):
            own_bins, weights = (
                _load_fours(lists[0] + done, lane, AHEAD),
                _load_fours(lists[1] + done, lane, AHEAD),
            )
            divisors = _load_fours(lists[2] + done, lane, AHEAD) if DIVIDES else weights
            values: tl.tuple = ()
            for i in tl.static_range(AHEAD):
                values += (read_number(_row_of(gradients, own_bins[i]), True),)
            for i in tl.static_range(len(far_bins)):
                prefetch(_row_of(gradients, far_bins[i]))
            far_bins = _prefetch_lists(lists, lane + done + _FAR, length, AHEAD)
            total = _add_run(total, values, weights, divisors, inverse, DIVIDES)
        lists = _open_lists(scratch, sections, start + whole, FLOAT64)
        total = _add_lists(total, gradients, lists, length - whole, length - whole, inverse, DIVIDES, 4)
        write_number(result + first + row + columns, total, channel < channels)
