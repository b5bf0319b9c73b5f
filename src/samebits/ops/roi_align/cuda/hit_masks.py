"""Finds which pixels of a tile a few regions hit: exactly those that `hit_pixels` writes."""

import triton
import triton.language as tl

from samebits.ops.roi_align import formulas
from samebits.ops.roi_align.cuda.regions import read_region
from samebits.runtime.cuda.formulas import compiled
from samebits.runtime.cuda.indices import is_below, narrow

_bin_start, _position, _taps = map(compiled, (formulas.bin_start, formulas.position, formulas.taps))


@triton.jit
def _reach(axis: tl.tuple, bins: tl.tensor) -> tl.tuple:
    """Bounds on the pixels that are hit, to their far edge, with half a pixel to spare for rounding.

    Every sample lies between `start` and `end`, and hits no coordinate over 1 before it or 2 after it.
    """
    start, end = axis[0], _bin_start(axis, narrow(bins) - 1) + axis[1]
    return tl.minimum(start, end) - 1.5, tl.maximum(start, end) + 3.5


@triton.jit
def _are_in_reach(axis: tl.tuple, bins: tl.tensor, coordinates: tl.tensor) -> tl.tensor:
    low, high = _reach(axis, bins)
    return (coordinates.to(low.dtype) >= low) & (coordinates.to(low.dtype) <= high)


@triton.jit
def _end_of_near_regions(regions: tl.tuple, tile: tl.tuple, FLOAT64: tl.constexpr) -> tl.tensor:
    """Of those that may hit one of a tile's rows. It is all that most programs do before they write."""
    boxes, count, sampling, ratio = regions
    own_image, first, pixels = tile
    rows = tl.minimum(tl.arange(0, 32), count - 1)  # a masked lane's zeros would slow the division
    _, _, image, down, _ = read_region(boxes, rows, rows >= 0, sampling, ratio, FLOAT64)
    top, bottom = _reach(down, sampling.bins_y)
    width, first = narrow(sampling.width).to(top.dtype), first.to(top.dtype)
    are_near = (image == own_image) & (bottom * width >= first) & (top * width <= first + pixels)
    return tl.max(tl.where(are_near, rows + 1, 0))


@triton.jit
def _are_tapped(axis: tl.tuple, bins: tl.tensor, coordinates: tl.tensor, pixels: tl.tensor) -> tl.tensor:
    found = coordinates < 0
    for sample in range(axis[2]):  # outermost, since it takes a division
        for index in range(narrow(bins)):
            inside, low, _, _, _ = _taps(_position(axis, index, sample), narrow(pixels))
            found |= is_below(coordinates - tl.where(inside, low, -2), tl.full((), 2, tl.int32))
    return found


@triton.jit
def hit_mask(regions: tl.tuple, tile: tl.tuple, pixel: tl.tensor, FLOAT64: tl.constexpr) -> tl.tensor:
    """`tile` is its image, first pixel and size, and `pixel` counts from that first one."""
    boxes, _count, sampling, ratio = regions
    are_hit, end = pixel < 0, _end_of_near_regions(regions, tile, FLOAT64)
    if end > 0:
        width, top = narrow(sampling.width), tile[1] // sampling.width
        along = narrow(tile[1] - top * sampling.width) + pixel
        y, x = narrow(top) + along // width, along % width
        for region in range(end):
            row = tl.full((), 0, tl.int32) + region
            _, good, image, down, across = read_region(boxes, row, row >= 0, sampling, ratio, FLOAT64)
            are_near = _are_in_reach(down, sampling.bins_y, y) & _are_in_reach(across, sampling.bins_x, x)
            if good & (image == tile[0]) & (tl.max(are_near.to(tl.int32)) > 0):
                in_rows = _are_tapped(down, sampling.bins_y, y, sampling.height)
                are_hit |= in_rows & _are_tapped(across, sampling.bins_x, x, sampling.width)
    return are_hit
