"""Sample inputs of the gradients of sampling."""

import functools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from samebits.core.chance import Chance
from samebits.core.generator import Generator
from samebits.core.samples import Case, Sample, Samples, Zeros
from samebits.ops.layers.samples import FINGERPRINTED_TYPES, case, channels_last, float_type, random_tensor
from samebits.ops.sampling.params import GRID_MODES, PADDING_MODES
from samebits.ops.sampling.samples import FILTERS, places_of, random_grid, random_interpolate


def _dtype_of(tensor: Any) -> str:
    return str(tensor.dtype).removeprefix("torch.")


def _resizing_launches(zeros: Zeros, dtype: str, _: str) -> Iterator[Sample]:
    grad = zeros(float_type(dtype), 1, 8, 18, 18)
    for upstream, side, name in (
        (grad, 9, "bilinear"),
        (grad, 9, "nearest"),
        (channels_last(grad), 7, "nearest"),
        (grad, 2, "bicubic"),
        (channels_last(grad), 40, "bicubic-antialiased"),
    ):
        yield Sample((upstream, (side, side), 18), FILTERS[name])


def _random_resizing(chance: Chance) -> Sample:
    (x, size, *factors), options, _ = random_interpolate(chance)
    scale_factor = factors[0] if factors else None
    sides = size or [math.floor(side * each) for side, each in zip(x.shape[2:], factors[0], strict=True)]
    grad = random_tensor(chance, _dtype_of(x), *x.shape[:2], *sides)
    unset = {"align_corners": None, "recompute_scale_factor": None, "antialias": False}
    return Sample((grad, tuple(x.shape[2:]), size, scale_factor), unset | dict(options))


def _piled(draw: Generator, places: np.ndarray, one_in: int) -> np.ndarray:
    """All but one in some lie close to the first."""
    near = places.reshape(-1, 2)[0].clip(-1, 1) + draw.uniform(0, 0.01, *places.shape)
    return np.where(draw.integers(one_in, *places.shape[:3], 1), near, places)


def _grid_inputs(dtype: str, kind: str, draw: Generator) -> tuple[np.ndarray, ...]:
    channels, shape = (3, (2, 20, 9)) if kind == "piled" else (11, (2, 5, 4))
    places = places_of(draw, *shape)
    arrays = (
        draw.numbers(dtype, 2, channels, *shape[1:]),
        draw.numbers(dtype, 2, channels, 3, 5),
        (_piled(draw, places, 4) if kind == "piled" else places).astype(dtype),
    )
    return tuple(draw.spoiled(each, 60) for each in arrays) if kind == "spoiled" else arrays


def _grid_case(mode: str, padding: str, kind: str, dtype: str = "float32") -> Case:
    options = {"mode": mode, "padding_mode": padding, "align_corners": kind == "aligned"}
    name = f"grid_sample_backward/{mode}/{padding}/{kind}/{dtype}"
    return Case(name, functools.partial(_grid_inputs, dtype, kind), options)


def _grid_launches(zeros: Zeros, dtype: str, _: str) -> Iterator[Sample]:
    dtype = float_type(dtype)
    x = zeros(dtype, 1, 16, 9, 9)
    for image, columns, *options in (
        (x, 4, "bilinear", "zeros"),
        (channels_last(x), 40, "bilinear", "reflection"),
        (x, 40, "nearest", "border"),
    ):
        yield Sample((zeros(dtype, 1, 16, 9, columns), image, zeros(dtype, 1, 9, columns, 2), *options))


def _random_sampling(chance: Chance) -> Sample:
    x, grid, *options = random_grid(chance).inputs
    if one_in := chance.free([0, 0, 0, 2, 50]):
        grid = chance.tensor(_piled(chance.draw, grid.double().numpy(), one_in), _dtype_of(x))
    grad = random_tensor(chance, _dtype_of(x), *x.shape[:2], *grid.shape[1:3])
    return Sample(
        (grad, x, grid, *options, *chance.fixed([(True, True)] * 4 + [(True, False), (False, True)]))
    )


def _resizing_case(
    name: str, dtype: str, sides: tuple[int, int], spoiled: bool = False, **options: Any
) -> Case:
    return case(f"interpolate_backward/{name}", dtype, [(1, 2, *sides)], spoiled=spoiled, **options)


INTERPOLATE_BACKWARD = Samples(
    cases=[
        *(
            _resizing_case(name, "float32", (5, 11), input_size=(17, 4), **options, scale_factor=(0.3, 2.75))
            for name, options in FILTERS.items()
        ),
        *(
            _resizing_case(
                f"{name}/doubled", dtype, (6, 10), input_size=(3, 5), scale_factor=2, **FILTERS[name]
            )
            for name in ("nearest", "bicubic")
            for dtype in FINGERPRINTED_TYPES
        ),
        _resizing_case(
            "spoiled", "float32", (30, 30), True, input_size=(30, 9), scale_factor=(1, 3.4), mode="bilinear"
        ),
    ],
    launches=_resizing_launches,
    random=_random_resizing,
    switches=[
        {"sampling.cpu.resizing_plan": {"VALUES_PER_TASK": 40, "VALUES_BETWEEN": 200}},
        {"sampling.cuda.resizing_gradient": {"MAX_TERMS_IN_ONE_PASS": 0}},
    ],
)
GRID_SAMPLE_BACKWARD = Samples(
    cases=[
        *(
            _grid_case("bilinear", padding, kind)
            for padding in PADDING_MODES
            for kind in ("spoiled", "aligned")
        ),
        _grid_case("nearest", "zeros", "spoiled"),
        *(_grid_case(mode, "border", "piled") for mode in GRID_MODES),
        *(_grid_case("bilinear", "reflection", "plain", dtype) for dtype in FINGERPRINTED_TYPES),
    ],
    launches=_grid_launches,
    random=_random_sampling,
    switches=[
        {"sampling.cpu.grid_plan": {"VALUES_PER_TASK": 10, "TILE_PIXELS": 12, "TILE_WIDTH": 5}},
        {"sampling.cuda.sorting": {"MAX_CROWD": 3}},
    ],
)
