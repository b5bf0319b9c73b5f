"""Turns a feature pyramid's scales into the fixed areas at which a box moves up a level."""

import functools
import itertools
import math
from collections.abc import Sequence
from decimal import Context, Decimal
from typing import Any

import numpy as np

from samebits.core.options import finite_number, integer, remembered
from samebits.ops.roi_align.params import Level, RoiAlignParams, roi_align_params, rounded_scale


def checked_levels(
    scales: Any, maps: int, canonical_scale: Any, canonical_level: Any, float64: bool
) -> tuple[Level, ...]:
    if not isinstance(scales, Sequence) and getattr(scales, "ndim", 0) != 1:
        raise TypeError(f"scales must be a list of numbers, got {type(scales).__name__}")
    return _checked_levels(maps, canonical_scale, canonical_level, float64, *scales)


@remembered
def _checked_levels(
    maps: int, canonical_scale: Any, canonical_level: Any, float64: bool, *scales: Any
) -> tuple[Level, ...]:
    numbers = [finite_number("scales", scale) for scale in scales]
    if len(numbers) != maps:
        raise ValueError(f"scales must have one number for each of the {maps} maps, got {len(numbers)}")
    if numbers[-1] <= 0 or numbers != sorted(numbers, reverse=True):
        raise ValueError(f"scales must be positive and go from the finest map to the coarsest, got {numbers}")
    side, level = (
        finite_number("canonical_scale", canonical_scale),
        integer("canonical_level", canonical_level),
    )
    if not 2**-20 <= side <= 2**20:
        raise ValueError(f"canonical_scale must be from 2^-20 to 2^20, got {side}")
    if abs(level) > 64:
        raise ValueError(f"canonical_level must be from -64 to 64, got {level}")
    return _levels(tuple(numbers), side, level, float64)


@functools.lru_cache(maxsize=256)
def _levels(scales: tuple[float, ...], side: float, canonical_level: int, float64: bool) -> tuple[Level, ...]:
    finest, coarsest = _level_of(scales[0]), _level_of(scales[-1])
    steps = range(finest + 1, min(coarsest + 1, finest + len(scales)))
    bounds = [math.nan, *(_min_area(level, side, canonical_level, float64) for level in steps), math.nan]
    areas = list(itertools.pairwise(bounds))
    areas += [(math.inf, math.inf)] * (
        len(scales) - len(areas)
    )  # no box reaches a map past the coarsest level
    return tuple(
        Level(rounded_scale(scale, float64), *pair) for scale, pair in zip(scales, areas, strict=True)
    )


def _level_of(scale: float) -> int:
    """floor(-log2(scale)), exactly."""
    mantissa, exponent = math.frexp(scale)
    return (mantissa == 0.5) - exponent


@np.errstate(all="ignore")
def _min_area(level: int, side: float, canonical_level: int, float64: bool) -> float:
    """The first area that torchvision's formula puts at `level` or above, with a log2 that needs no libm."""
    number, bits = (np.float64, np.int64) if float64 else (np.float32, np.int32)
    exact = Context(prec=40, traps=[])
    low, high = 1, int(number(math.inf).view(bits))
    while low < high:
        middle = (low + high) // 2
        ratio = Decimal.from_float(float(np.sqrt(bits(middle).view(number)) / number(side)))
        log2 = number(float(exact.divide(exact.ln(ratio), exact.ln(2))))
        if (number(canonical_level) + log2) + number(1e-6) >= level:
            high = middle
        else:
            low = middle + 1
    return float(bits(low).view(number))


def pyramid_params(
    maps: int,
    float64: bool,
    output_size: Any,
    scales: Any,
    sampling_ratio: Any,
    aligned: Any,
    canonical_scale: Any,
    canonical_level: Any,
    layout: Any,
) -> RoiAlignParams:
    levels = checked_levels(scales, maps, canonical_scale, canonical_level, float64)
    return roi_align_params(output_size, 1, sampling_ratio, aligned, layout, float64)._replace(levels=levels)
