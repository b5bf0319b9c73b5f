"""Sample inputs of sampling."""

import functools
import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from samebits.core.chance import Chance
from samebits.core.generator import Generator
from samebits.core.samples import Case, Sample, Samples, Zeros
from samebits.ops.layers.samples import (
    FINGERPRINTED_TYPES,
    SOAKED_TYPES,
    case,
    channels_last,
    float_type,
    random_image,
    random_tensor,
    sample,
)
from samebits.ops.sampling.params import GRID_MODES, PADDING_MODES

FILTERS: dict[str, dict[str, Any]] = {
    **{mode: {"mode": mode} for mode in ("nearest", "nearest-exact")},
    **{
        mode + "-aligned" * aligned + "-antialiased" * antialias: {
            "mode": mode,
            "align_corners": aligned,
            "antialias": antialias,
        }
        for mode, aligned, antialias in itertools.product(
            ("bilinear", "bicubic"), (False, True), (False, True)
        )
    },
}


def _interpolate_launches(zeros: Zeros, dtype: str, _: str) -> Iterator[Sample]:
    image = zeros(float_type(dtype), 1, 8, 9, 9)
    for x, name in (
        (image, "nearest"),
        (channels_last(image), "bilinear"),
        (image, "bicubic"),
        (image, "bicubic-antialiased"),
    ):
        yield Sample((x, 5), FILTERS[name])


def random_interpolate(chance: Chance) -> Sample:
    x, options = random_image(chance, chance.fixed(SOAKED_TYPES)), chance.fixed(list(FILTERS.values()))
    if chance.free([True, False]):
        return Sample((x, (chance.size(90), chance.size(90))), options)
    factors = tuple(
        max(chance.free([2, 2, 0.5, 1.05, 2.01, 0.37, 3.3]), 1.001 / side) for side in x.shape[2:]
    )
    return Sample((x, None, factors), {**options, "recompute_scale_factor": chance.free([None, None, True])})


def places_of(draw: Generator, *shape: int) -> np.ndarray:
    """Inside the image and outside, and often at the centres and the edges of pixels."""
    places = draw.uniform(-1.1, 1.1, *shape, 2) * (1 + 4 * (draw.integers(4, *shape, 2) == 0))
    return np.where(draw.integers(4, *shape, 2), places, np.rint(places * 8) / 8)


def _grid_inputs(dtype: str, spoiled: bool, draw: Generator) -> tuple[np.ndarray, ...]:
    arrays = draw.numbers(dtype, 2, 3, 4, 9), places_of(draw, 2, 5, 7).astype(dtype)
    return tuple(draw.spoiled(each, 12) for each in arrays) if spoiled else arrays


def _grid_case(mode: str, padding: str, aligned: bool, dtype: str = "float32", spoiled: bool = False) -> Case:
    name = f"grid_sample/{mode}/{padding}{'/aligned' * aligned}{'/spoiled' * spoiled}/{dtype}"
    options = {"mode": mode, "padding_mode": padding, "align_corners": aligned}
    return Case(name, functools.partial(_grid_inputs, dtype, spoiled), options)


def _grid_launches(zeros: Zeros, dtype: str, _: str) -> Iterator[Sample]:
    arrays = zeros(float_type(dtype), 1, 8, 9, 9), zeros(float_type(dtype), 1, 5, 5, 2)
    return (
        Sample((*arrays, mode, padding))
        for mode, padding in zip(("bilinear", *GRID_MODES), PADDING_MODES, strict=True)
    )


def random_grid(chance: Chance) -> Sample:
    x = random_image(chance, dtype := chance.fixed(SOAKED_TYPES))
    shape = len(x), chance.size(99), chance.size(30)
    grid = chance.free(
        [chance.tensor(places_of(chance.draw, *shape), dtype)] * 5 + [random_tensor(chance, dtype, *shape, 2)]
    )
    return Sample((x, grid, chance.fixed(GRID_MODES), chance.free(PADDING_MODES), chance.free([False, True])))


INTERPOLATE = Samples(
    cases=[
        *(
            case(f"interpolate/{name}", "float32", [(1, 2, 17, 6)], size=(5, 11), **options)
            for name, options in FILTERS.items()
        ),
        *(
            case(
                f"interpolate/{name}/by-factor",
                dtype,
                [(2, 1, 7, 9)],
                scale_factor=(1.7, 0.6),
                **FILTERS[name],
            )
            for name in ("nearest", "bilinear", "bicubic-antialiased")
            for dtype in FINGERPRINTED_TYPES
        ),
        case("interpolate/spoiled", "float32", [(1, 3, 12, 12)], spoiled=True, size=(12, 7), mode="bilinear"),
    ],
    ordinary=lambda: [
        sample("by a factor", (1, 2, 4, 5), scale_factor=2),
        sample("to a size", (1, 2, 9, 7), size=(4, 5), mode="bicubic", antialias=True),
    ],
    audit=lambda: [sample("bilinear", (1, 3, 20, 30), size=(33, 47), mode="bilinear")],
    launches=_interpolate_launches,
    random=random_interpolate,
    switches=[{"sampling.cpu.resizing_plan": {"VALUES_PER_TASK": 40, "VALUES_BETWEEN": 200}}],
)
GRID_SAMPLE = Samples(
    cases=[
        *(_grid_case(mode, padding, False, spoiled=True) for mode in GRID_MODES for padding in PADDING_MODES),
        *(_grid_case("bilinear", padding, True) for padding in PADDING_MODES),
        *(_grid_case("bilinear", "reflection", False, dtype) for dtype in FINGERPRINTED_TYPES),
    ],
    ordinary=lambda: [Sample(_grid_inputs("f4", False, Generator(1)))],
    audit=lambda: [Sample(_grid_inputs("f4", False, Generator(1)), name="bilinear")],
    launches=_grid_launches,
    random=random_grid,
    switches=[{"sampling.cpu.grid_plan": {"VALUES_PER_TASK": 10}}],
)
