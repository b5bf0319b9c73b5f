"""`roi_align` and its gradient on the CPU: which thread does what, and on which copy of the maps.

Threads own disjoint parts of the result, so their number has no say in any sum.
"""

import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np

from samebits.core.host_memory import new_result
from samebits.ops.roi_align.cpu.kernels import visit
from samebits.ops.roi_align.cpu.lanes import FEW_LANES, LANES, transpose
from samebits.ops.roi_align.cpu.regions import Geometry, Regions, describe, describe_upright
from samebits.ops.roi_align.params import RoiAlignParams, Shape
from samebits.runtime.cpu import threads
from samebits.runtime.cpu.jit import plain, widened
from samebits.runtime.cpu.memory import view
from samebits.runtime.cpu.short_floats import HAS_FLOAT16
from samebits.thread_limit import get_num_threads

SAMPLES_PER_THREAD = 400_000  # counting each channel

# The kernels want a pixel's channels side by side, so NCHW maps pass through a staging copy, a slab of
# channels at a time. On two EPYC cores that breaks even at about 12 pixels per sample.
PIXELS_PER_SAMPLE_WORTH_STAGING = 12
BAND = 16  # rows of the map
SLAB_BYTES = 2**22
STAGING_BYTES = 96 * 10**6  # for all threads together
REGIONS_AT_ONCE = 2**15  # each takes up to 450 bytes of scratch memory, if it has an image to itself

_UPRIGHT = Geometry(describe_upright, visit, 2)


def roi_align(
    features: Sequence[np.ndarray], boxes: np.ndarray, params: RoiAlignParams, geometry: Geometry = _UPRIGHT
) -> np.ndarray:
    """The result is in the type of the arithmetic."""
    number = np.float64 if params.float64 else np.float32
    order = params.axes
    result = new_result(params.result_shape(len(boxes), features[0].shape[order[3]]), number, features[0])
    for maps, level in zip(features, params.levels, strict=True):
        is_read_as_it_is = HAS_FLOAT16 and maps.dtype == np.float16 and not params.float64
        maps = (maps.view(np.uint16) if is_read_as_it_is else widened(maps, number)).transpose(order)
        for first in range(0, len(boxes), REGIONS_AT_ONCE):
            part = slice(first, first + REGIONS_AT_ONCE)
            regions = describe(geometry, plain(boxes[part], number), maps.shape[:3], level, params)
            if len(regions.bad):
                result[part][regions.bad] = np.nan
            _run(False, maps, result[part].transpose(order), regions, False)
    return result


def roi_align_backward(
    grad: np.ndarray,
    boxes: np.ndarray,
    shapes: Sequence[Shape],
    dtypes: Sequence[str],
    params: RoiAlignParams,
    geometry: Geometry = _UPRIGHT,
) -> list[np.ndarray]:
    """The results are in the type of the arithmetic, whatever `dtypes` they are meant for."""
    number = np.float64 if params.float64 else np.float32
    bins = widened(grad, number).transpose(params.axes)
    results: list[np.ndarray] = []
    for (images, height, width, channels, channels_last), level in zip(shapes, params.levels, strict=True):
        sizes = (images, height, width, channels) if channels_last else (images, channels, height, width)
        results.append(new_result(sizes, number, grad, zeroed=True))
        maps = results[-1].transpose(params.axes)
        for first in range(0, len(boxes), REGIONS_AT_ONCE):
            part = slice(first, first + REGIONS_AT_ONCE)
            regions = describe(geometry, plain(boxes[part], number), maps.shape[:3], level, params)
            if not _run(True, maps, bins[part], regions, first == 0):
                np.copyto(maps, np.nan, where=np.isnan(maps))
    return results


def _run(backward: bool, maps: np.ndarray, bins: np.ndarray, regions: Regions, maps_are_zero: bool) -> bool:
    """Whether the gradient was finite. If not, the maps may hold any kind of NaN."""
    rows, (images, height, width, channels) = regions.good, maps.shape
    if not len(rows) or not channels:
        return True
    threads_worth, images = regions.work * channels / SAMPLES_PER_THREAD, min(images, len(rows))
    slab_bytes = LANES * height * width * maps.itemsize
    staged = (
        min(channels, height * width) >= FEW_LANES
        and maps.strides[1:3] == (width * maps.itemsize, maps.itemsize)
        and slab_bytes <= STAGING_BYTES
        and regions.work * PIXELS_PER_SAMPLE_WORTH_STAGING >= images * height * width
    )
    if not staged and threads_worth < 2:
        return _visit(backward, maps, bins, rows, regions)
    if not backward:  # any order will do, and neighbours find each other's pixels in the cache
        top, left = regions.extents[rows, :, 0].T
        rows = rows[np.lexsort((left, top.clip(0, height).astype(int) // BAND, regions.images[rows]))]
    if not backward and not staged:
        grain = 1 + int(len(rows) / threads_worth)

        def pool(start: int, stop: int) -> None:
            _visit(False, maps, bins, rows[start:stop], regions)

        threads.parallel_for(pool, len(rows), grain)
        return True

    slabs_wanted = math.ceil(min(get_num_threads(), threads_worth) / images)
    slab = LANES * math.ceil(channels / (LANES * slabs_wanted))
    if staged:
        slab = min(slab, LANES * max(SLAB_BYTES // slab_bytes, 1))
    were_finite: list[bool] = []
    tasks = list(_tasks(rows, regions.images[rows], channels, slab))
    if staged:
        threads_worth = min(threads_worth, max(STAGING_BYTES * LANES // (slab * slab_bytes), 1))

    def work(start: int, stop: int) -> None:
        staging = _aligned_empty((height, width, slab), maps.dtype) if staged else None
        for image, own_rows, part in tasks[start:stop]:
            if staging is None or channels - part.start < FEW_LANES:
                were_finite.append(_visit(backward, maps[..., part], bins[..., part], own_rows, regions))
            else:
                own = maps[image, ..., part], staging, bins[..., part], own_rows
                were_finite.append(_visit_staged(backward, *own, regions, maps_are_zero))

    threads.parallel_for(work, len(tasks), math.ceil(len(tasks) / threads_worth))
    return all(were_finite)


def _tasks(
    rows: np.ndarray, images: np.ndarray, channels: int, slab: int
) -> Iterator[tuple[int, np.ndarray, slice]]:
    """Each image that has regions, their rows in order, and a slab of channels."""
    order = images.argsort(kind="stable")
    rows, images = rows[order], images[order]
    starts = [0, *(np.flatnonzero(images[1:] != images[:-1]) + 1).tolist(), len(rows)]
    for start, stop in itertools.pairwise(starts):
        for first in range(0, channels, slab):
            yield int(images[start]), rows[start:stop], slice(first, first + slab)


def _aligned_empty(shape: tuple[int, int, int], dtype: np.dtype) -> np.ndarray:
    """Lanes that straddle two cache lines take twice as long to read."""
    size = shape[0] * shape[1] * shape[2] * dtype.itemsize
    spare = np.empty(size + 64, np.uint8)
    return spare[-spare.ctypes.data % 64 :][:size].view(dtype).reshape(shape)


def _visit(backward: bool, maps: np.ndarray, bins: np.ndarray, rows: np.ndarray, regions: Regions) -> bool:
    like = None if backward else maps.dtype.type(0)
    return regions.visit(like, view(maps), maps.shape[1:], view(bins), bins.shape[1:3], rows, *regions[4:])


def _visit_staged(
    backward: bool,
    planes: np.ndarray,
    staging: np.ndarray,
    bins: np.ndarray,
    rows: np.ndarray,
    regions: Regions,
    planes_are_zero: bool,
) -> bool:
    """`planes` is one image's, and all of `rows` lie in that image."""
    pixels, channels = planes.shape[0] * planes.shape[1], planes.shape[2]
    address, *strides = view(staging)
    planar, packed = (planes.ctypes.data, planes.strides[2]), (address, strides[1])
    like = planes.dtype.type(0)
    if planes_are_zero:
        staging.view(np.uint8).fill(0)  # bytes take the quickest way
    else:
        transpose(planar, packed, channels, pixels, like)
    views = (address, 0, *strides), planes.shape, view(bins), bins.shape[1:3]
    is_finite = regions.visit(None if backward else like, *views, rows, *regions[4:])
    if backward:
        transpose(packed, planar, pixels, channels, like)
    return is_finite
