"""The rotated RoIAlign kernel of the CPU.

A sample's y and x depend on both its positions, so taps cannot be listed per axis. They are listed for a
*batch* of samples instead, which all channels then share. A bin may go on in the next batch.
"""

from typing import Any

import numpy as np

from samebits.formulas import PRIMITIVES, compiler
from samebits.ops.roi_align import formulas as upright
from samebits.ops.roi_align.cpu import lanes
from samebits.ops.roi_align.cpu.lanes import Channels, add_to_pixel, divided, read_pixel
from samebits.ops.roi_align_rotated import formulas
from samebits.ops.roi_align_rotated.cpu.regions import frame_of, list_positions, new_positions
from samebits.runtime.cpu import memory, simd
from samebits.runtime.cpu.formulas import compiled
from samebits.runtime.cpu.jit import helper, inlined, kernel
from samebits.runtime.cpu.memory import View

BATCH = 272  # samples, and bins. Their tables stay in the first-level cache

_place, _spans_of = map(compiled, (formulas.place, formulas.spans_of))
_corner_weights, _weighted_sum = map(compiled, (upright.corner_weights, upright.weighted_sum))


@inlined
def _to_int32(value: Any) -> Any:
    return np.int32(value)


# Before AVX-512, only 32-bit integers convert in lanes. A map's side fits in them.
_PRIMITIVES = {name: getattr(simd, name) for name in PRIMITIVES} | {"truncate": _to_int32}
_taps = compiler(_PRIMITIVES, inlined)(upright.taps)


@inlined
def _at(field: int, sample: Any) -> Any:
    """An index into a batch's table. With a constant stride, one register addresses all four fields."""
    return np.uint64(field * BATCH) + np.uint64(sample)


@kernel
def visit_rotated(
    like: Any,
    maps: View,
    shape: tuple[int, int, int],
    bins: View,
    bin_counts: tuple[int, int],
    rows: np.ndarray,
    images: np.ndarray,
    extents: np.ndarray,
    samples: np.ndarray,
) -> bool:
    """As the upright `visit`."""
    height, width, channels = shape
    tile, is_finite = lanes.new_tile(bins, bin_counts, channels, extents), True
    down = new_positions(bin_counts[0], samples, rows, 0, extents)
    across = new_positions(bin_counts[1], samples, rows, 1, extents)
    # A sample's positions along the axes become its y and x, and then its four weights.
    places, pixels = np.empty(4 * BATCH, extents.dtype), np.empty(4 * BATCH, np.int32)
    cells, ends = np.empty(BATCH, np.int64), np.empty(BATCH, np.uint64)  # of bins: address, end of samples
    batch = (places, pixels), cells, ends
    zero, one = np.uint64(0), np.uint64(1)  # no unsigned index's sign is tested
    for row in rows:
        frame = frame_of(extents, row)
        spans = _spans_of(frame, height, width)
        list_positions(down, (extents[row, 0, 2], extents[row, 0, 3], samples[row, 0]), spans[0])
        list_positions(across, (extents[row, 1, 2], extents[row, 1, 3], samples[row, 1]), spans[1])
        image = maps[0] + images[row] * maps[1], maps[2], maps[3], maps[4]
        divisor = lanes.divisor_of(samples[row, 0] * samples[row, 1], frame[0])
        region = lanes.bins_of(bins, row, bin_counts, tile)
        if like is None:
            lanes.move_tile(tile, bins, row, channels, True)
        job = like, image, shape, region[3], divisor, frame
        count, listed, resumes = zero, zero, False
        for bin_y in range(bin_counts[0]):
            for bin_x in range(bin_counts[1]):
                if listed == BATCH:
                    is_finite &= _visit_batch(job, batch, listed, resumes, True)
                    count, listed, resumes = zero, zero, False
                cells[listed] = cell = region[0] + bin_y * region[1] + bin_x * region[2]
                for i in range(down[0][bin_y], down[0][bin_y + 1]):
                    for j in range(across[0][bin_x], across[0][bin_x + 1]):
                        if count == BATCH:
                            ends[listed] = count
                            is_finite &= _visit_batch(job, batch, listed + one, resumes, False)
                            count, listed, resumes, cells[0] = zero, zero, True, cell
                        places[_at(0, count)], places[_at(1, count)] = down[1][i], across[1][j]
                        count += one
                ends[listed] = count
                listed += one
        is_finite &= _visit_batch(job, batch, listed, resumes, True)
        if like is not None:
            lanes.move_tile(tile, bins, row, channels, False)
    return is_finite


@helper
def _visit_batch(job: Any, batch: Any, listed: Any, resumes: Any, finishes: Any) -> bool:
    """The flags say that its first bin began in an earlier batch, and that its last one ends in this."""
    like, image, (height, width, channels), spacing, divisor, frame = job
    tables, _, ends = batch
    bins = np.int64(listed)
    if not _place_all(frame, tables[0], ends[bins - 1], height, width):
        _drop_outside(tables[0], ends, bins, height, width)
    _list_taps(tables, ends[bins - 1], height, width)
    run = image, spacing, divisor, batch, bins, bool(resumes), bool(finishes)
    return lanes.for_channels(_visit_bins, run, channels, image[3], divisor[0], like)


@inlined
def _place_all(frame: Any, places: np.ndarray, count: int, height: int, width: int) -> bool:
    """Turn positions along the axes into y and x, in a loop that LLVM vectorises. Whether all are inside."""
    inside = True
    for sample in range(count):
        y, x = _place(frame, places[_at(0, sample)], places[_at(1, sample)])
        places[_at(0, sample)], places[_at(1, sample)] = y, x
        inside &= _taps(y, height)[0] & _taps(x, width)[0]
    return inside


@inlined
def _drop_outside(places: np.ndarray, ends: np.ndarray, bins: Any, height: int, width: int) -> None:
    first = kept = np.uint64(0)
    for index in range(bins):
        for sample in range(first, ends[index]):
            places[_at(0, kept)], places[_at(1, kept)] = y, x = places[_at(0, sample)], places[_at(1, sample)]
            kept += np.uint64(_taps(y, height)[0] & _taps(x, width)[0])
        first, ends[index] = ends[index], kept


@inlined
def _list_taps(tables: Any, count: int, height: int, width: int) -> None:
    """LLVM vectorises this loop too."""
    places, pixels = tables
    for sample in range(count):
        y, x = _taps(places[_at(0, sample)], height), _taps(places[_at(1, sample)], width)
        pixels[_at(0, sample)], pixels[_at(1, sample)] = y[1], y[2]
        pixels[_at(2, sample)], pixels[_at(3, sample)] = x[1], x[2]
        a, b, c, d = _corner_weights(y[3:], x[3:])
        places[_at(0, sample)], places[_at(1, sample)] = a, b
        places[_at(2, sample)], places[_at(3, sample)] = c, d


@helper
def _visit_bins(job: Any, channels: Channels) -> bool:
    (image, spacing, divisor, (tables, cells, ends), bins, resumes, finishes), is_finite = job, True
    first = np.uint64(0)
    for index in range(bins):
        own, channel = (first, ends[index], tables), channels.start
        while channel < channels.stop:
            plane = image[0] + channel * image[3], image[1], image[2]
            cell = cells[index] + channel * spacing
            if channels.like is None:
                gradient = memory.read_spaced(channels.zero, cell, spacing)
                is_finite &= lanes.are_finite(gradient)
                _scatter(channels, gradient, plane, own, divisor)
            else:  # between batches, the result holds a bin's total so far
                total = (
                    memory.read_spaced(channels.zero, cell, spacing)
                    if resumes and index == 0
                    else channels.zero
                )
                total = _total(channels, total, plane, own)
                if finishes or index < bins - 1:
                    total = simd.one_nan(divided(total, divisor))
                memory.write_spaced(cell, spacing, total)
            channel += channels.width
        first = own[1]
    return is_finite


@inlined
def _corners(plane: View, tables: Any, sample: Any) -> Any:
    """A sample's four addresses, and their weights."""
    weights, pixels = tables
    top, bottom = plane[0] + pixels[_at(0, sample)] * plane[1], plane[0] + pixels[_at(1, sample)] * plane[1]
    left, right = pixels[_at(2, sample)] * plane[2], pixels[_at(3, sample)] * plane[2]
    own = weights[_at(0, sample)], weights[_at(1, sample)], weights[_at(2, sample)], weights[_at(3, sample)]
    return (top + left, top + right, bottom + left, bottom + right), own


@inlined
def _total(channels: Channels, total: Any, plane: View, samples: Any) -> Any:
    for sample in range(samples[0], samples[1]):
        (a, b, c, d), weights = _corners(plane, samples[2], sample)
        values = (
            read_pixel(channels, a),
            read_pixel(channels, b),
            read_pixel(channels, c),
            read_pixel(channels, d),
        )
        total = total + _weighted_sum(weights, values)
    return total


@inlined
def _scatter(channels: Channels, gradient: Any, plane: View, samples: Any, divisor: Any) -> None:
    for sample in range(samples[0], samples[1]):
        addresses, weights = _corners(plane, samples[2], sample)
        for corner in range(4):
            add_to_pixel(channels, addresses[corner], divided(gradient * weights[corner], divisor))
