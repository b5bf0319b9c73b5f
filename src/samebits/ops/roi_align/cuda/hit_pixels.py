"""Sums the gradient of the pixels that a few regions hit, straight from the boxes."""

import triton
import triton.language as tl

from samebits.ops.roi_align import formulas
from samebits.ops.roi_align.cuda.regions import read_region
from samebits.runtime.cuda.formulas import compiled, divide
from samebits.runtime.cuda.indices import narrow
from samebits.runtime.cuda.inputs import read_number
from samebits.runtime.cuda.outputs import write_number

_position, _taps = map(compiled, (formulas.position, formulas.taps))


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
def _samples_that_hit(axis: tl.tuple, bins: tl.tensor, span: tl.tuple, pixels: tl.tensor) -> tl.tuple:
    """The first that hits a coordinate from `span[0]` to `span[1]`, and their end, which is 0 for none."""
    count = narrow(bins) * axis[2]
    first, end = count, tl.zeros_like(count)
    for done in range(0, count, 32):
        sample = done + tl.arange(0, 32)
        inside, low, high, _, _ = _taps_of(axis, sample, pixels)
        is_hit = inside & (high >= span[0]) & (low <= span[1]) & (sample < count)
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
    total: tl.tensor, gradients: tl.tuple, axes: tl.tuple, places: tl.tuple, sampling: tl.tuple
) -> tl.tensor:
    """Walks the samples that reach the pixels. A second hit adds a zero or a NaN, so its place is free."""
    first_bin, strides, is_channel = gradients
    down, across = axes
    y, x, span = places
    top, bottom = _samples_that_hit(down, sampling.bins_y, (y, y), sampling.height)
    left, right = _samples_that_hit(across, sampling.bins_x, span, sampling.width)
    ratio = down[2]
    inverse = divide(tl.full((), 1, total.dtype), (ratio * ratio).to(total.dtype))
    for i in range(top // ratio, tl.cdiv(bottom, ratio)):
        for j in range(left // ratio, tl.cdiv(right, ratio)):
            values = read_number(first_bin + (i * strides[1] + j * strides[2]), is_channel).to(total.dtype)
            for sample_y in range(tl.maximum(top, i * ratio), tl.minimum(bottom, (i + 1) * ratio)):
                hit_y = _hit(down, sample_y, y, sampling.height)
                if hit_y[0]:
                    for sample_x in range(tl.maximum(left, j * ratio), tl.minimum(right, (j + 1) * ratio)):
                        # As a tile, since the interpreter cannot broadcast a comparison of two floats.
                        hit_x = _hit(across, sample_x + tl.zeros_like(x), x, sampling.width)
                        total = tl.where(hit_x[0], total + values * (hit_y[1] * hit_x[1]) * inverse, total)
                        total = tl.where(hit_x[0] & (hit_x[2] | hit_y[2]), total + values * 0.0, total)
    return total


@triton.jit
def sum_pixels(
    result: tl.tensor,
    gradient: tl.tuple,
    regions: tl.tuple,
    run: tl.tensor,
    channel: tl.tensor,
    channels: tl.tensor,
    FLOAT64: tl.constexpr,
    CHANNELS_LAST: tl.constexpr,
    TAPS: tl.constexpr,
) -> None:
    """Those of a run of taps in one row. Taps that share a pixel write the same sum."""
    grad, strides = gradient
    boxes, count, sampling, ratio = regions
    rows, columns = 2 * ratio * narrow(sampling.bins_y), 2 * ratio * narrow(sampling.bins_x)
    runs = tl.cdiv(columns, TAPS)
    own = read_region(boxes, run // (rows * runs), run >= 0, sampling, ratio, FLOAT64)
    y, is_new_row = _coordinate(own[3], run // runs % rows, sampling.height)
    tap = run % runs * TAPS + tl.arange(0, TAPS)[:, None]
    x, is_new = _coordinate(own[4], tap, sampling.width)
    is_new &= tap < columns
    span = tl.min(tl.where(is_new, x, narrow(sampling.width))), tl.max(tl.where(is_new, x, -1))
    if own[1] & is_new_row & (span[1] >= 0):
        total = tl.zeros((TAPS, channel.shape[1]), tl.float64 if FLOAT64 else tl.float32)
        for region in range(count):
            row = tl.full((), 0, tl.int32) + region
            _, good, image, down, across = read_region(boxes, row, row >= 0, sampling, ratio, FLOAT64)
            if good & (image == own[2]):
                gradients = grad + row * strides[0] + channel * strides[3], strides, channel < channels
                total = _add_region(total, gradients, (down, across), (y, x, span), sampling)
        plane, pixel = sampling.height * sampling.width, y * sampling.width + x
        place = pixel * channels + channel if CHANNELS_LAST else channel * plane + pixel
        write_number(result + own[2] * plane * channels + place, total, is_new & (channel < channels))
