"""Sampling by the book."""

import math
from typing import Any

import numpy as np

from samebits.ops.layers.reference import finished, fma, widened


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
    values = widened(input)
    for axis in (3, 2):
        side = input.shape[axis]
        factor = None if scale_factor is None else float(np.broadcast_to(scale_factor, 2)[axis - 2])
        outputs = int(np.broadcast_to(size, 2)[axis - 2]) if factor is None else math.floor(side * factor)
        scale = side / outputs if factor is None or recompute_scale_factor else 1 / factor
        if align_corners:
            scale = (side - 1) / (outputs - 1) if outputs > 1 else 0
        if side == outputs and (antialias or mode == "bilinear"):
            scale = 1
        lines = np.moveaxis(values, axis, 0)
        if mode.startswith("nearest"):
            pixels = (np.arange(outputs, dtype="f4") + 0.5 * (mode == "nearest-exact")) * np.float32(scale)
            lines = lines[np.minimum(pixels.astype(int), side - 1)]
        else:
            shift, scale = 0 if align_corners and not antialias else 0.5, values.dtype.type(scale)
            places = fma(np.arange(outputs, dtype=values.dtype) + shift, scale, -shift)
            lines = np.stack([_filtered(lines, place, mode, antialias, max(scale, 1)) for place in places])
        values = np.moveaxis(lines, 0, axis)
    return finished(values, input.dtype)


def _filtered(lines: np.ndarray, place: Any, mode: str, antialias: bool, stretch: Any) -> np.ndarray:
    reach, last = 1 if mode == "bilinear" else 2, len(lines) - 1
    if antialias:
        pixels = np.arange(
            max(math.floor(place - reach * stretch) + 1, 0),
            min(math.floor(place + reach * stretch), last) + 1,
        )
        distances = abs((pixels.astype(lines.dtype) - place) * lines.dtype.type(1 / stretch))
    else:
        place = np.clip(place, 0, last) if mode == "bilinear" else place
        pixels = math.floor(place) + np.arange(1 - reach, 1 + reach)
        distances = abs(pixels.astype(lines.dtype) - place)
    d, a = np.minimum(distances, reach), -0.5 if antialias else -0.75
    cubic = np.where(d < 1, fma(fma(d, a + 2, -3 - a), d * d, 1), (d - 1) * a * np.square(d - 2))
    total, weights = np.full_like(lines[0], -0.0), 1 - d if mode == "bilinear" else cubic
    for pixel, weight in zip(pixels.clip(0, last), weights, strict=True):
        total = fma(lines[pixel], weight, total)
    return total / (sum(weights) or 1) if antialias else total


@np.errstate(all="ignore")
def grid_sample(
    input: np.ndarray,
    grid: np.ndarray,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool | None = None,
) -> np.ndarray:
    x, y = (
        _place(widened(grid)[..., axis], input.shape[3 - axis], padding_mode, bool(align_corners))
        for axis in (0, 1)
    )
    padded = np.pad(widened(input), [(0, 0), (0, 0), (3, 3), (3, 3)])
    images = np.arange(len(input))[:, None, None]

    def pixel(row: np.ndarray, column: np.ndarray) -> np.ndarray:
        return padded[images, :, 3 + np.nan_to_num(row).astype(int), 3 + np.nan_to_num(column).astype(int)]

    def blend(first: np.ndarray, second: np.ndarray, place: np.ndarray) -> np.ndarray:
        fraction = (place - np.floor(place))[..., None]
        return fma(second, fraction, first * (1 - fraction))

    if mode == "nearest":
        result = np.where(np.isnan(x + y)[..., None], np.nan, pixel(np.rint(y), np.rint(x)))
    else:
        upper, lower = (blend(*(pixel(np.floor(y) + i, np.floor(x) + j) for j in (0, 1)), x) for i in (0, 1))  # type: ignore[call-arg]
        result = blend(upper, lower, y)
    return finished(np.moveaxis(result, 3, 1), input.dtype)


def _place(coordinate: np.ndarray, size: int, padding_mode: str, aligned: bool) -> np.ndarray:
    edge = 0 if aligned else -0.5
    place = fma(coordinate + 1, (size - aligned) / 2, edge)
    if padding_mode == "reflection":
        period, distance = 2 * max(size - aligned, 1), abs(place - edge)
        place = abs(fma(np.rint(distance / period), -period, distance)) + edge
    return place.clip(-2, size + 1) if padding_mode == "zeros" else place.clip(0, size - 1)
