"""The kernels that normalise channels, once each has its moments."""

import triton.language as tl

from samebits.ops.layers.cuda.planes import tile_of
from samebits.ops.rows import formulas
from samebits.ops.rows.cuda.kernels import read_or
from samebits.runtime.cuda.formulas import compiled, fma
from samebits.runtime.cuda.indices import narrow, offset
from samebits.runtime.cuda.inputs import read_number
from samebits.runtime.cuda.launch import Kernel
from samebits.runtime.cuda.outputs import write_number
from samebits.runtime.cuda.scalars import from_bits_like
from samebits.runtime.cuda.vectors import tile_at

_scale_and_shift = compiled(formulas.scale_and_shift)


@Kernel
def pool_groups(moments: tl.tensor, groups: tl.tensor, members: tl.tensor, BLOCK: tl.constexpr) -> None:
    """Gives every channel the moments of its group. A thread takes one group."""
    group = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside, means = group < groups, moments + offset(group, members)
    variances = means + offset(groups, members)
    mean, variance = tl.zeros((BLOCK,), tl.float64), tl.zeros((BLOCK,), tl.float64)
    for member in tl.range(narrow(members), loop_unroll_factor=8):
        mean += tl.load(means + member, inside, 0).to(tl.float64)
    mean /= members.to(tl.float64)
    for member in tl.range(narrow(members), loop_unroll_factor=8):
        apart = tl.load(means + member, inside, 0).to(tl.float64) - mean
        variance += tl.load(variances + member, inside, 0).to(tl.float64) + apart * apart
    variance /= members.to(tl.float64)
    for member in range(narrow(members)):
        tl.store(means + member, mean.to(moments.dtype.element_ty), inside)
        tl.store(variances + member, variance.to(moments.dtype.element_ty), inside)


@Kernel
def scale_channels(
    x: tl.tensor,
    y: tl.tensor,
    means: tl.tensor,
    variances: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    images: tl.tuple,
    channels: tl.tuple,
    pixels: tl.tuple,
    tiles: tl.tuple,
    moments_stride: tl.tensor,
    eps: tl.tensor,
    has_weight: tl.tensor,
    has_bias: tl.tensor,
    PIXELS: tl.constexpr,
    CHANNELS: tl.constexpr,
    PACKED: tl.constexpr,
    RUNS: tl.constexpr,
) -> None:
    """With a `moments_stride`, each image has moments of its own, and the variances follow all the means."""
    image, pixel, is_pixel, first = tile_of(tiles, PIXELS, CHANNELS, PACKED)
    channel = (first + tl.arange(0, CHANNELS))[None, :]
    is_channel = channel < narrow(channels.size)
    x_at = offset(pixel, pixels.x_stride) + offset(channel, channels.x_stride)
    x_at, inside = tile_at(x + offset(image, images.x_stride), x_at, is_pixel, is_channel, PACKED, RUNS)
    values = read_number(x_at, inside)

    own = offset(image, moments_stride) + channel
    variance = read_number(variances + offset(images.size, moments_stride) + own, is_channel)
    scale, shift = _scale_and_shift(
        read_number(means + own, is_channel),
        variance,
        read_or(weight, channel, is_channel, has_weight, 1.0),
        read_or(bias, channel, is_channel, has_bias, 0.0),
        from_bits_like(eps, variance),
    )
    y_at = offset(pixel, pixels.y_stride) + offset(channel, channels.y_stride)
    y_at, inside = tile_at(y + offset(image, images.y_stride), y_at, is_pixel, is_channel, PACKED, RUNS)
    write_number(y_at, fma(values, scale, shift), inside)
