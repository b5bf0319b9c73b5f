"""`roi_align` and its gradient on the CPU: which thread does what, and on which copy of the maps.

Threads own disjoint parts of the result, so their number has no say in any sum.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from samebits.cpu import threads
from samebits.cpu.jit import plain
from samebits.cpu.memory import view
from samebits.cpu.regions import BAD, Regions, describe
from samebits.cpu.roi_kernels import LANES, transpose, visit
from samebits.ops.pooling import NCHW, Pooling, Shape

SAMPLES_PER_THREAD = 400_000  # counting each channel

# The kernels want a pixel's channels side by side, so NCHW maps pass through a staging copy, a slab of
# channels at a time. That pays once the samples have touched enough pixels.
PIXELS_PER_SAMPLE_WORTH_STAGING = 16
BAND = 16  # rows of the map
SLAB_BYTES = 2**22
STAGING_BYTES = 48 * 10**6  # for all threads together


def roi_align(features: Sequence[np.ndarray], boxes: np.ndarray, pooling: Pooling) -> np.ndarray:
    """The result is in the type of the arithmetic."""
    number = np.float64 if pooling.wide else np.float32
    boxes, order = plain(boxes, number), pooling.axes
    result = np.empty(pooling.result_shape(len(boxes), features[0].shape[order[3]]), number)
    for maps, level in zip(features, pooling.levels, strict=True):
        regions = describe(boxes, len(maps), level, pooling)
        result[regions.images == BAD] = np.nan
        _run(False, _widened(maps, number).transpose(order), result.transpose(order), regions)
    return result


def roi_align_backward(
    grad: np.ndarray, boxes: np.ndarray, shapes: Sequence[Shape], dtypes: Sequence[str], pooling: Pooling
) -> list[np.ndarray]:
    """The results are in the type of the arithmetic, whatever `dtypes` they are meant for."""
    number = np.float64 if pooling.wide else np.float32
    boxes, bins = plain(boxes, number), _widened(grad, number).transpose(pooling.axes)
    results = []
    for (images, height, width, channels, channels_last), level in zip(shapes, pooling.levels, strict=True):
        if channels_last:
            maps = np.zeros((images, height, width, channels), number)
        else:
            maps = np.zeros((images, channels, height, width), number).transpose(NCHW)
        _run(True, maps, bins, describe(boxes, images, level, pooling))
        results.append(maps.transpose(np.argsort(pooling.axes)))
    return results


def _widened(array: np.ndarray, number: type[np.floating]) -> np.ndarray:
    with np.errstate(invalid="ignore"):  # a signalling NaN
        return array.astype(number, copy=False)


def _run(backward: bool, maps: np.ndarray, bins: np.ndarray, regions: Regions) -> None:
    rows = np.flatnonzero(regions.images >= 0)
    images, height, width, channels = maps.shape
    if not len(rows) or not channels:
        return
    samples = np.minimum(regions.samples * bins.shape[1:3], 2 * np.array([height, width]) + bins.shape[1:3])
    work = int(samples.prod(1).sum()) + len(rows)  # per channel, roughly
    plane_bytes = height * width * maps.itemsize
    staged = (
        channels >= LANES
        and maps.strides[1:3] == (width * maps.itemsize, maps.itemsize)
        and LANES * plane_bytes <= STAGING_BYTES
        and work * PIXELS_PER_SAMPLE_WORTH_STAGING >= min(images, len(rows)) * height * width
    )
    if not backward:  # any order will do, and neighbours find each other's pixels in the cache
        corners = regions.extents[rows, :, 0]
        rows = rows[
            np.lexsort(
                (corners[:, 1], corners[:, 0].clip(0, height).astype(int) // BAND, regions.images[rows])
            )
        ]
    if not backward and not staged:
        grain = 1 + len(rows) * SAMPLES_PER_THREAD // (work * channels)
        threads.share(
            lambda start, stop: _visit(False, maps, bins, rows[start:stop], regions), len(rows), grain
        )
        return

    slabs_wanted = -(-threads.thread_count() // min(images, len(rows)))
    slab = LANES * -(-channels // (LANES * slabs_wanted))
    if staged:
        slab = min(slab, LANES * max(SLAB_BYTES // (LANES * plane_bytes), 1))
    tasks = list(_tasks(rows, regions.images[rows], channels, slab))
    grain = 1 + len(tasks) * SAMPLES_PER_THREAD // (work * channels)

    def in_place(start: int, stop: int) -> None:
        for _, own_rows, part in tasks[start:stop]:
            _visit(True, maps[..., part], bins[..., part], own_rows, regions)

    def through_staging(start: int, stop: int) -> None:
        staging = _aligned_empty((height, width, slab), maps.dtype)
        for image, own_rows, part in tasks[start:stop]:
            planes = maps[image, :, :, part]
            count = planes.shape[2]
            planar, packed = (
                (planes.ctypes.data, planes.strides[2]),
                (staging.ctypes.data, staging.strides[1]),
            )
            if backward:
                staging.fill(0)
            else:
                transpose(planar, packed, count, height * width, regions.extents)
            every_image = np.broadcast_to(staging[..., :count], (images, height, width, count))
            _visit(backward, every_image, bins[..., part], own_rows, regions)
            if backward:
                transpose(packed, planar, height * width, count, regions.extents)

    if staged:
        most_threads = max(STAGING_BYTES // (slab * plane_bytes), 1)
        threads.share(through_staging, len(tasks), max(grain, -(-len(tasks) // most_threads)))
    else:
        threads.share(in_place, len(tasks), grain)


def _tasks(
    rows: np.ndarray, images: np.ndarray, channels: int, slab: int
) -> Iterator[tuple[int, np.ndarray, slice]]:
    """Each image that has regions, their rows in order, and a slab of channels."""
    order = np.argsort(images, kind="stable")
    used, firsts = np.unique(images[order], return_index=True)
    for image, own_rows in zip(used.tolist(), np.split(rows[order], firsts[1:]), strict=True):
        for first in range(0, channels, slab):
            yield image, own_rows, slice(first, first + slab)


def _aligned_empty(shape: tuple[int, int, int], dtype: np.dtype) -> np.ndarray:
    """Lanes that straddle two cache lines take twice as long to read."""
    size = shape[0] * shape[1] * shape[2] * dtype.itemsize
    spare = np.empty(size + 64, np.uint8)
    return spare[-spare.ctypes.data % 64 :][:size].view(dtype).reshape(shape)


def _visit(backward: bool, maps: np.ndarray, bins: np.ndarray, rows: np.ndarray, regions: Regions) -> None:
    visit(backward, view(maps), maps.shape[1:], view(bins), bins.shape[1:3], rows, *regions)
