"""The upright RoIAlign kernel of the CPU."""

from typing import Any

import numpy as np

from samebits.ops.roi_align import formulas
from samebits.ops.roi_align.cpu import lanes
from samebits.ops.roi_align.cpu.lanes import Channels, add_to_pixel, divided, read_pixel
from samebits.ops.roi_align.cpu.regions import list_taps, new_taps
from samebits.runtime.cpu import memory, simd
from samebits.runtime.cpu.formulas import compiled
from samebits.runtime.cpu.jit import helper, inlined, kernel
from samebits.runtime.cpu.memory import View

_blend = compiled(formulas.blend)


@kernel
def visit(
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
    """Pool the regions in `rows` from `maps`, which hold values such as `like`, into `bins`.

    With None for `like`, add the gradient in `bins` to `maps`. It then returns whether that was finite: no
    weight is above 1, so only another gradient can make a NaN.
    """
    height, width, channels = shape
    down = new_taps(bin_counts[0], samples, rows, 0, extents)
    across = new_taps(bin_counts[1], samples, rows, 1, extents)
    tile, is_finite = lanes.new_tile(bins, bin_counts, channels, extents), True
    for row in rows:
        list_taps(down, (extents[row, 0, 0], extents[row, 0, 1], samples[row, 0]), height, maps[2])
        list_taps(across, (extents[row, 1, 0], extents[row, 1, 1], samples[row, 1]), width, maps[3])
        divisor = lanes.divisor_of(samples[row, 0] * samples[row, 1], extents[row, 0, 0])
        image, region = (maps[0] + images[row] * maps[1], maps[4]), lanes.bins_of(bins, row, bin_counts, tile)
        if like is None:
            lanes.move_tile(tile, bins, row, channels, True)
        job = image, region, down, across, divisor
        is_finite &= lanes.for_channels(_visit_bins, job, channels, maps[4], divisor[0], like)
        if like is not None:
            lanes.move_tile(tile, bins, row, channels, False)
    return is_finite


@helper
def _visit_bins(job: Any, channels: Channels) -> bool:
    (image, region, down, across, divisor), is_finite = job, True
    for bin_y in range(np.uint64(len(down[0]) - 1)):  # unsigned, so that no index's sign is tested
        ys = down[0][bin_y], down[0][bin_y + np.uint64(1)], down[1], down[2]
        for bin_x in range(np.uint64(len(across[0]) - 1)):
            xs = across[0][bin_x], across[0][bin_x + np.uint64(1)], across[1], across[2]
            channel = channels.start
            while channel < channels.stop:
                plane = image[0] + channel * image[1]
                cell = (
                    region[0]
                    + np.int64(bin_y) * region[1]
                    + np.int64(bin_x) * region[2]
                    + channel * region[3]
                )
                if channels.like is None:
                    gradient = memory.read_spaced(channels.zero, cell, region[3])
                    is_finite &= lanes.are_finite(gradient)
                    _scatter(channels, gradient, plane, ys, xs, divisor)
                else:
                    mean = divided(_total(channels, plane, ys, xs), divisor)
                    memory.write_spaced(cell, region[3], simd.one_nan(mean))
                channel += channels.width
    return is_finite


@inlined
def _total(channels: Channels, plane: int, ys: Any, xs: Any) -> Any:
    total = channels.zero
    for y in range(np.uint64(ys[0]), np.uint64(ys[1])):
        top, bottom, y_weights = plane + ys[2][y, 0], plane + ys[2][y, 1], (ys[3][y, 0], ys[3][y, 1])
        for x in range(np.uint64(xs[0]), np.uint64(xs[1])):
            left, right = xs[2][x, 0], xs[2][x, 1]
            corners = (
                read_pixel(channels, top + left),
                read_pixel(channels, top + right),
                read_pixel(channels, bottom + left),
                read_pixel(channels, bottom + right),
            )
            total = total + _blend(y_weights, (xs[3][x, 0], xs[3][x, 1]), corners)
    return total


@inlined
def _scatter(channels: Channels, gradient: Any, plane: int, ys: Any, xs: Any, divisor: Any) -> None:
    for y in range(np.uint64(ys[0]), np.uint64(ys[1])):
        lines, y_weights = (plane + ys[2][y, 0], plane + ys[2][y, 1]), (ys[3][y, 0], ys[3][y, 1])
        for x in range(np.uint64(xs[0]), np.uint64(xs[1])):
            columns, x_weights = (xs[2][x, 0], xs[2][x, 1]), (xs[3][x, 0], xs[3][x, 1])
            for i, j in (0, 0), (0, 1), (1, 0), (1, 1):
                contribution = divided(gradient * (y_weights[i] * x_weights[j]), divisor)
                add_to_pixel(channels, lines[i] + columns[j], contribution)
