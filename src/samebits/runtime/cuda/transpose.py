"""Copies planes of channels into pixels of channels, at the speed of a plain copy."""

import triton.language as tl

from samebits.runtime.cuda.launch import Kernel, Launch, blocks
from samebits.runtime.cuda.vectors import aligned, multiple, vector_width

PIXELS, CHANNELS, WARPS = 64, 64, 8


def has_dense_planes(sizes: tuple[int, ...], strides: tuple[int, ...]) -> bool:
    """Both are in the order image, y, x, channel."""
    return (strides[2] == 1 or sizes[2] == 1) and (strides[1] == sizes[2] or sizes[1] == 1)


def packing(first: int, sizes: tuple[int, ...], strides: tuple[int, ...], source_is_aligned: bool) -> Launch:
    """It takes a dense (image, y, x, channel) target, and a source whose view starts `first` values in."""
    images, pixels, channels = sizes[0], sizes[1] * sizes[2], sizes[3]
    read = vector_width(source_is_aligned, first, pixels, strides[0], strides[3])
    return Launch(
        _pack_channels,
        (images * blocks(pixels, PIXELS), blocks(channels, CHANNELS)),
        WARPS,
        (first, pixels, channels, strides[0], strides[3]),
        (read, vector_width(True, channels), PIXELS, CHANNELS),
    )


@Kernel
def _pack_channels(
    target: tl.tensor,
    source: tl.tensor,
    first: tl.tensor,
    pixels: tl.tensor,
    channels: tl.tensor,
    image_stride: tl.tensor,
    channel_stride: tl.tensor,
    READ: tl.constexpr,
    WRITE: tl.constexpr,
    PIXELS: tl.constexpr,
    CHANNELS: tl.constexpr,
) -> None:
    per_image = tl.cdiv(pixels, PIXELS).to(tl.int32)
    image = (tl.program_id(0) // per_image).to(tl.int64)
    pixel = (tl.program_id(0) % per_image).to(tl.int64) * PIXELS + tl.arange(0, PIXELS)[:, None]
    channel = tl.program_id(1) * CHANNELS + tl.arange(0, CHANNELS)[None, :]
    pixels, channels = multiple(pixels, READ), multiple(channels, WRITE)
    mask = (pixel < pixels) & (channel < channels)
    planes = aligned(source, first + image * image_stride, READ) + channel * multiple(channel_stride, READ)
    packed = aligned(target, image * pixels * channels, WRITE) + pixel * channels
    tl.store(packed + channel, tl.load(planes + pixel, mask), mask)
