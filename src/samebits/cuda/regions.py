"""Reads regions inside kernels. Each works their geometry out again, which is cheaper than a launch."""

import functools
from typing import NamedTuple

import triton
import triton.language as tl

from samebits.cuda.formulas import divide, roi
from samebits.cuda.inputs import read_coordinates, read_number
from samebits.cuda.scalars import from_bits_like, to_bits
from samebits.ops.pooling import Level, Pooling

_in_level, _image_of, _make_axis = roi.in_level, roi.image_of, roi.make_axis
_samples_near_map = roi.samples_near_map


class Sampling(NamedTuple):
    """How the regions of a tensor fall on one level's maps. Kernels take it as one argument."""

    box_step: int
    coordinate_step: int
    indexed: int  # 1 if a row starts with its image
    images: int
    height: int
    width: int
    bins_y: int
    bins_x: int
    ratio: int
    aligned: int
    scale: int  # this and the next two are the bits of a float64
    least_area: int
    area_limit: int


@functools.lru_cache(maxsize=1024)
def sampling_of(
    columns: int, box_strides: tuple[int, ...], sizes: tuple[int, ...], level: Level, pooling: Pooling
) -> Sampling:
    """`sizes` starts with the images, height and width of the maps."""
    options = *pooling.bins, pooling.ratio, int(pooling.aligned)
    return Sampling._make((*box_strides, columns - 4, *sizes[:3], *options, *to_bits(*level)))


@triton.jit
def read_region(
    boxes: tl.tensor,
    rows: tl.tensor,
    mask: tl.tensor,
    sampling: tl.tuple,
    ratio: tl.tensor,
    WIDE: tl.constexpr,
) -> tl.tuple:
    """Whether a region is on this level, whether it is also good, its image, and its y and x axes."""
    rows, step = rows.to(tl.int64), sampling.coordinate_step
    x1, y1, x2, y2 = read_coordinates(
        boxes + sampling.indexed * step, rows, sampling.box_step, step, mask, WIDE
    )
    index = read_number(boxes + rows * sampling.box_step, mask & (sampling.indexed != 0)).to(x1.dtype)
    scale, aligned = from_bits_like(sampling.scale, x1), sampling.aligned.to(tl.int32)
    exists, image = _image_of(index, sampling.images.to(tl.int32))
    usable_y, down = _make_axis(y1, y2, scale, aligned, sampling.bins_y.to(tl.int32), ratio)
    usable_x, across = _make_axis(x1, x2, scale, aligned, sampling.bins_x.to(tl.int32), ratio)
    bounds = from_bits_like(sampling.least_area, x1), from_bits_like(sampling.area_limit, x1)
    member = mask & _in_level(x1, y1, x2, y2, bounds[0], bounds[1])
    return member, member & exists & usable_y & usable_x, image, down, across


@triton.jit
def samples_to_visit(axis: tl.tuple, bins: tl.tensor, mask: tl.tensor, pixels: tl.tensor) -> tl.tuple:
    """Each bin's first sample that may lie inside the map, and how many may."""
    first, end = _samples_near_map(axis, bins, pixels)
    return first, tl.where(mask, tl.maximum(end - first, 0), 0)


@triton.jit
def divided(value: tl.tensor, count: tl.tensor) -> tl.tensor:
    """`value / count`, but +0 for either zero, which would send the warp through the division's slow path."""
    return tl.where(value == 0.0, 0.0, divide(tl.where(value == 0.0, 1.0, value), count))
