"""Copies a convolution's weights so that each filter's terms lie in the order in which they are summed."""

from typing import Any

from samebits.ops.layers.cpu.arrays import ZEROS
from samebits.ops.products.params import Product
from samebits.runtime.cpu import team
from samebits.runtime.cpu.memory import read, write
from samebits.runtime.cpu.registers import measures, register

VALUES_PER_TASK = 8192


def job(product: Product, size: int, threads: int) -> tuple[team.Job, Product]:
    """Also the product that reads the copy."""
    _, group, _, height, width, channels, filters = product[:7]
    together, terms = max(VALUES_PER_TASK // product.terms, 1), product.terms
    packed = product._replace(
        group=group._replace(w_stride=filters.size * terms),
        height=height._replace(w_stride=width.taps * channels.size),
        width=width._replace(w_stride=channels.size),
        channels=channels._replace(w_stride=1),
        filters=filters._replace(w_stride=terms),
        w_start=0,
    )
    plan = ZEROS[size], group, height, width, channels, filters, product.w_start, together
    return _pack_filters(plan, -(-group.size * filters.size // together), threads), packed


@team.shared
def _pack_filters(plan: Any, arrays: Any, index: int, scratch: int) -> None:
    (like, group, height, width, channels, filters, start, together), (w, packed) = plan, arrays[:2]
    size, step = measures(register(like, 1))[1], channels.w_stride
    for line in range(index * together, min((index + 1) * together, group.size * filters.size)):
        first = start + line // filters.size * group.w_stride + line % filters.size * filters.w_stride
        target = packed + size * line * height.taps * width.taps * channels.size
        for down in range(height.taps):
            for along in range(width.taps):
                source = w + size * (first + down * height.w_stride + along * width.w_stride)
                for channel in range(channels.size):
                    write(target + size * channel, read(like, source + size * channel * step))
                target += size * channels.size
