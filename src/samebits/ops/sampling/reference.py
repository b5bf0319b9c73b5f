"""Sampling and its gradients by the book."""

import collections
import itertools
import math
from typing import Any

import numpy as np

from samebits.ops.layers.reference import finished, fma, widened

Taps = tuple[np.ndarray, np.ndarray]
"""The pixels that one output reads, and their weights."""


@np.errstate(all="ignore")
def interpolate(
    input: np.ndarray,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> np.ndarray:
    values, options = widened(input), (mode, align_corners, recompute_scale_factor, antialias)
    for axis in (3, 2):
        lines, results = np.moveaxis(values, axis, 0), []
        for pixels, weights in _taps(len(lines), axis - 2, values.dtype, size, scale_factor, *options):
            total = np.full_like(lines[0], -0.0)
            for pixel, weight in zip(pixels, weights, strict=True):
                total = fma(lines[pixel], weight, total)
            results.append(total / (sum(weights) or 1) if antialias else total)
        values = np.moveaxis(np.stack(results), 0, axis)
    return finished(values, input.dtype)


@np.errstate(all="ignore")
def interpolate_backward(
    grad: np.ndarray,
    input_size: Any,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> np.ndarray:
    values, options = widened(grad), (mode, align_corners, recompute_scale_factor, antialias)
    for axis in (2, 3):
        lines, side = np.moveaxis(values, axis, 0), input_size[axis - 2]
        totals = np.zeros((side, *lines.shape[1:]), lines.dtype)
        taps = _taps(side, axis - 2, values.dtype, size, scale_factor, *options)
        for line, (pixels, weights) in zip(lines, taps, strict=True):
            for pixel in set(pixels):
                weight = sum(weights[pixels == pixel]) / ((antialias and sum(weights)) or 1)
                totals[pixel] = fma(line, weight, totals[pixel])
        values = np.moveaxis(totals, 0, axis)
    return finished(values + 0, grad.dtype)


def _taps(
    side: int,
    axis: int,
    dtype: np.dtype[Any],
    size: Any,
    scale_factor: Any,
    mode: str,
    aligned: bool | None,
    recompute: bool | None,
    antialias: bool,
) -> list[Taps]:
    factor = None if scale_factor is None else float(np.broadcast_to(scale_factor, 2)[axis])
    outputs = int(np.broadcast_to(size, 2)[axis]) if factor is None else math.floor(side * factor)
    scale = side / outputs if factor is None or recompute else 1 / factor
    if aligned:
        scale = (side - 1) / (outputs - 1) if outputs > 1 else 0
    if side == outputs and (antialias or mode == "bilinear"):
        scale = 1
    if mode.startswith("nearest"):
        pixels = (np.arange(outputs, dtype="f4") + 0.5 * (mode == "nearest-exact")) * np.float32(scale)
        return [(np.array([min(int(pixel), side - 1)]), np.ones(1, dtype)) for pixel in pixels]
    shift, scale = 0 if aligned and not antialias else 0.5, dtype.type(scale)
    places = fma(np.arange(outputs, dtype=dtype) + shift, scale, -shift)
    return [_filter(side - 1, place, mode, antialias, max(scale, 1)) for place in places]


def _filter(last: int, place: Any, mode: str, antialias: bool, stretch: Any) -> Taps:
    reach, dtype = 1 if mode == "bilinear" else 2, place.dtype
    if antialias:
        pixels = np.arange(
            max(math.floor(place - reach * stretch) + 1, 0),
            min(math.floor(place + reach * stretch), last) + 1,
        )
        distances = abs((pixels.astype(dtype) - place) * dtype.type(1 / stretch))
    else:
        place = np.clip(place, 0, last) if mode == "bilinear" else place
        pixels = math.floor(place) + np.arange(1 - reach, 1 + reach)
        distances = abs(pixels.astype(dtype) - place)
    d, a = np.minimum(distances, reach), -0.5 if antialias else -0.75
    cubic = np.where(d < 1, fma(fma(d, a + 2, -3 - a), d * d, 1), (d - 1) * a * np.square(d - 2))
    return pixels.clip(0, last), 1 - d if mode == "bilinear" else cubic


@np.errstate(all="ignore")
def grid_sample(
    input: np.ndarray,
    grid: np.ndarray,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool | None = None,
) -> np.ndarray:
    (x, _), (y, _) = _places(input, grid, padding_mode, bool(align_corners))
    if mode == "nearest":
        result = np.where(np.isnan(x + y)[..., None], np.nan, _pixels(input, np.rint(y), np.rint(x)))
    else:
        a, b, c, d = _corners(input, y, x)
        result = _blend(_blend(a, b, x), _blend(c, d, x), y)
    return finished(np.moveaxis(result, 3, 1), input.dtype)


@np.errstate(all="ignore")
def grid_sample_backward(
    grad: np.ndarray,
    input: np.ndarray,
    grid: np.ndarray,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool | None = None,
    by_input: bool = True,
    by_grid: bool = True,
) -> tuple[np.ndarray, np.ndarray]:
    (x, x_slope), (y, y_slope) = _places(input, grid, padding_mode, bool(align_corners))
    upstream, (height, width) = np.moveaxis(widened(grad), 1, 3), input.shape[2:]
    images = np.zeros(input.shape, upstream.dtype)[: len(input) * by_input]
    for at, image in enumerate(images):
        _add_samples(image, upstream[at], x[at], y[at], mode == "nearest")

    places = np.zeros(grid.shape, upstream.dtype)
    if mode == "bilinear":
        a, b, c, d = _corners(input, y, x)
        reads = (x >= -1) & (x < width) & (y >= -1) & (y < height)
        for axis, rises, slope in (
            (0, _blend(b - a, d - c, y), x_slope),
            (1, _blend(c - a, d - b, x), y_slope),
        ):
            total = np.where(reads, _over_channels(upstream, rises), 0)
            places[..., axis] = np.where(np.isnan(x + y), np.nan, total * slope + 0)
    return finished(images, input.dtype), finished(places[: len(grid) * by_grid], input.dtype)


def _add_samples(
    image: np.ndarray, upstream: np.ndarray, x: np.ndarray, y: np.ndarray, nearest: bool
) -> None:
    cells, whole = collections.defaultdict(list), np.rint if nearest else np.floor
    for at in np.ndindex(x.shape):
        if not np.isnan(x[at] + y[at]):
            top, left = whole(y[at]), whole(x[at])
            down, along = y[at] - top, x[at] - left
            weights = np.ones((1, 1)) if nearest else np.outer([1 - down, down], [1 - along, along])
            cells[int(top), int(left)].append((upstream[at], weights[..., None]))
    for (top, left), samples in sorted(cells.items()):
        for first in range(0, len(samples), 32):
            piece: Any = 0
            for values, weights in samples[first : first + 32]:
                piece = fma(values, weights, piece)
            for i, j in np.ndindex(piece.shape[:2]):
                if 0 <= top + i < image.shape[1] and 0 <= left + j < image.shape[2]:
                    image[:, top + i, left + j] += piece[i, j]


def _over_channels(upstream: np.ndarray, rises: np.ndarray) -> np.ndarray:
    lanes = np.zeros((8, *upstream.shape[:3]), upstream.dtype)
    for channel in range(upstream.shape[3]):
        lanes[channel % 8] = fma(upstream[..., channel], rises[..., channel], lanes[channel % 8])
    while len(lanes) > 1:
        lanes = np.add(*np.split(lanes, 2))
    return lanes[0]


def _pixels(input: np.ndarray, row: np.ndarray, column: np.ndarray) -> np.ndarray:
    """With the channels last."""
    padded = np.pad(widened(input), [(0, 0), (0, 0), (3, 3), (3, 3)])
    images = np.arange(len(input))[:, None, None]
    return padded[images, :, 3 + np.nan_to_num(row).astype(int), 3 + np.nan_to_num(column).astype(int)]


def _corners(input: np.ndarray, y: np.ndarray, x: np.ndarray) -> list[np.ndarray]:
    return [_pixels(input, np.floor(y) + i, np.floor(x) + j) for i, j in itertools.product((0, 1), repeat=2)]


def _blend(first: np.ndarray, second: np.ndarray, place: np.ndarray) -> np.ndarray:
    fraction = (place - np.floor(place))[..., None]
    return fma(second, fraction, first * (1 - fraction))


def _places(
    input: np.ndarray, grid: np.ndarray, padding_mode: str, aligned: bool
) -> list[tuple[np.ndarray, np.ndarray]]:
    """Along x and along y: in pixels, and their derivatives."""
    found, edge = [], 0 if aligned else -0.5
    for coordinate, size in zip(np.moveaxis(widened(grid), 3, 0), input.shape[:1:-1], strict=True):
        slope = np.full_like(coordinate, (size - aligned) / 2)
        place = fma(coordinate + 1, slope, edge)
        if padding_mode == "reflection":
            period, distance = 2 * max(size - aligned, 1), abs(place - edge)
            rest = fma(np.rint(distance / period), -period, distance)
            place, slope = abs(rest) + edge, np.where((place < edge) == (rest < 0), slope, -slope)
        if padding_mode == "zeros":
            found.append((place.clip(-2, size + 1), slope))
        else:
            found.append((place.clip(0, size - 1), np.where((place > 0) & (place < size - 1), slope, 0)))
    return found
