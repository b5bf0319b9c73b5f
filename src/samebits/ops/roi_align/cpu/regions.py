"""A region's samples on the CPU, listed once per axis, since a sample's y and x are independent."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from samebits.ops.roi_align import formulas
from samebits.ops.roi_align.params import Level, RoiAlignParams
from samebits.runtime.cpu import simd
from samebits.runtime.cpu.formulas import compiled
from samebits.runtime.cpu.jit import helper, kernel

FEW_SAMPLES = 4  # in a bin. To try them all is quicker than to find those near the map

_in_level, _image_of, _make_axis = map(compiled, (formulas.in_level, formulas.image_of, formulas.make_axis))
_position, _taps = map(compiled, (formulas.position, formulas.taps))
_span_of, _samples_near_map = map(compiled, (formulas.span_of, formulas.samples_near_map))


class Regions(NamedTuple):
    """The regions of one level. The last three arrays have a place for every row of the boxes."""

    good: np.ndarray  # their rows
    bad: np.ndarray
    work: int  # about how many samples lie inside the maps
    visit: Callable[..., bool]
    images: np.ndarray
    extents: np.ndarray  # (K, 2, fields), along y and along x. The first field is a place in the region
    samples: np.ndarray  # (K, 2): per bin, along y and along x


class Geometry(NamedTuple):
    """The kernels for one kind of region, with the arguments of `describe_upright` and `kernels.visit`."""

    describe: Callable[..., tuple[int, int, int]]
    visit: Callable[..., bool]
    fields: int  # of `Regions.extents`


def describe(
    geometry: Geometry, boxes: np.ndarray, sizes: tuple[int, ...], level: Level, params: RoiAlignParams
) -> Regions:
    """`boxes` is plain, and in the type of the arithmetic. `sizes` is the maps' images, height and width."""
    count, options = len(boxes), (params.bins, params.ratio, int(params.aligned))
    rows, extents = np.empty(count, np.int64), np.empty((count, 2, geometry.fields), boxes.dtype)
    tables = np.empty(count, np.int64), extents, np.empty((count, 2), np.int64)
    good, bad, work = geometry.describe(boxes, sizes, np.array(level, boxes.dtype), *options, rows, *tables)
    return Regions(rows[:good], rows[count - bad :], work, geometry.visit, *tables)


@kernel
def describe_upright(
    boxes: np.ndarray,
    sizes: tuple[int, ...],
    level: np.ndarray,
    bins: tuple[int, int],
    ratio: int,
    aligned: int,
    rows: np.ndarray,
    images: np.ndarray,
    extents: np.ndarray,
    samples: np.ndarray,
) -> tuple[int, int, int]:
    """Good rows fill `rows` from the front, and bad ones from the back. An extent is a start and a size."""
    good = bad = work = 0
    for row in range(len(boxes)):
        x1, y1, x2, y2 = boxes[row, -4], boxes[row, -3], boxes[row, -2], boxes[row, -1]
        if not _in_level(x1, y1, x2, y2, level[1], level[2]):
            continue
        exists, images[row] = _image_of(simd.where(boxes.shape[1] == 5, boxes[row, 0], 0.0), sizes[0])
        usable_y, down = _make_axis(y1, y2, level[0], aligned, bins[0], ratio)
        usable_x, across = _make_axis(x1, x2, level[0], aligned, bins[1], ratio)
        if exists and usable_y and usable_x:
            extents[row, 0, 0], extents[row, 0, 1], samples[row, 0] = down
            extents[row, 1, 0], extents[row, 1, 1], samples[row, 1] = across
            rows[good], good = row, good + 1
            work += work_of(down[2], across[2], bins, sizes)
        else:
            bad += 1
            rows[-bad] = row
    return good, bad, work


@helper
def work_of(down: int, across: int, bins: tuple[int, int], sizes: tuple[int, ...]) -> int:
    """A region's part of `Regions.work`, given a bin's samples along y and x."""
    max_y, max_x = 2 * (sizes[1] + bins[0]), 2 * (sizes[2] + bins[1])
    return 1 + min(down * bins[0], max_y) * min(across * bins[1], max_x)


@helper
def most_samples(samples: np.ndarray, rows: np.ndarray, side: int) -> int:
    most = 0
    for row in rows:
        most = max(most, samples[row, side])
    return most


@helper
def new_taps(bins: int, samples: np.ndarray, rows: np.ndarray, side: int, like: np.ndarray) -> Any:
    """Room for one axis of any of the regions in `rows`: each bin's first tap, byte offsets, and weights."""
    most = most_samples(samples, rows, side)
    return (
        np.zeros(bins + 1, np.int64),
        np.empty((bins * most, 2), np.int64),
        np.empty((bins * most, 2), like.dtype),
    )


@helper
def list_taps(taps: Any, axis: Any, pixels: int, stride: int) -> None:
    """List the samples inside the map, whose pixels are `stride` bytes apart."""
    firsts, offsets, weights = taps
    count = 0
    for bin_index in range(len(firsts) - 1):
        first, end = 0, axis[2]
        if end > FEW_SAMPLES:
            first, end = _samples_near_map(axis, bin_index, _span_of(pixels, axis[1]))
        for sample in range(first, end):
            inside, low, high, low_weight, high_weight = _taps(_position(axis, bin_index, sample), pixels)
            offsets[count, 0], offsets[count, 1] = low * stride, high * stride
            weights[count, 0], weights[count, 1] = low_weight, high_weight
            count += inside
        firsts[bin_index + 1] = count
