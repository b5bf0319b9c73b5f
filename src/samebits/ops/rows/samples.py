"""Sample inputs of softmax and the norms."""

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

from samebits.core.chance import Chance
from samebits.core.generator import Generator
from samebits.core.samples import Case, Sample, Samples, Switch, Zeros
from samebits.ops.layers.params import Shape
from samebits.ops.layers.samples import (
    FINGERPRINTED_TYPES,
    SOAKED_TYPES,
    case,
    channels_last,
    float_type,
    random_tensor,
)

SWITCHES: list[Switch] = [
    {"rows.cpu.backend": {"VALUES_PER_THREAD": 20, "MAX_CHANNELS_AT_ONCE": 19}},
    {"rows.cuda.backend": {"MIN_PROGRAMS": 0}},
    {"rows.cpu.walks": {"VALUES_PER_TASK": 50}},
]


def _inputs(operator: str, shape: Shape, option: Any, dtype: str, draw: Generator) -> tuple[Any, ...]:
    x = draw.numbers(dtype, *shape) + draw.numbers(dtype, 1)
    if operator == "softmax":
        return x, option
    affine = [draw.numbers(dtype, *(option if operator == "layer_norm" else shape[1:2])) for _ in range(4)]
    return (
        (x, affine[2], np.abs(affine[3]), *affine[:2])
        if operator == "batch_norm"
        else (x, option, *affine[:2])
    )


def _cases(operator: str, shape: Shape, option: Any, long: Shape, long_option: Any) -> list[Case]:
    def made(name: str, dtype: str, own_shape: Shape, own_option: Any) -> Case:
        return Case(
            f"{operator}/{name}/{dtype}",
            functools.partial(_inputs, operator, own_shape, own_option, dtype),
            {},
        )

    def spoiled(draw: Generator) -> tuple[Any, ...]:
        x, *others = _inputs(operator, shape, option, "float32", draw)
        return draw.spoiled(x, 60), *others

    return [
        *(made("short", dtype, shape, option) for dtype in FINGERPRINTED_TYPES),
        made("long", "float32", long, long_option),
        Case(f"{operator}/spoiled/float32", spoiled, {}),
    ]


def _launches(operator: str, zeros: Zeros, dtype: str, _: str) -> Iterator[Sample]:
    new = functools.partial(zeros, float_type(dtype))
    for x in new(2, 8, 4, 600), channels_last(new(2, 8, 5, 5)):
        options = {"softmax": (-1,), "layer_norm": (x.shape[2:],), "group_norm": (2,)}
        yield Sample((x, *options.get(operator, (new(8), new(8)))))


def _random(operator: str, chance: Chance) -> Sample:
    fixed, free = chance.fixed, chance.free
    dtype, unit, most = fixed(SOAKED_TYPES), fixed([1, 4]), fixed([40, 40, 1100, 5000])
    length = unit * chance.size(most // unit, 1000 // unit if most == 5000 else 1)
    if operator in ("softmax", "layer_norm"):
        others = chance.size(max(2, 3000 // length)), chance.size(5), chance.size(4)
        at = fixed([3, 3, 1, 0]) if operator == "softmax" else 3
        x = random_tensor(chance, dtype, *others[:at], length, *others[at:])
        shape = free([x.shape[3:], x.shape[3:], x.shape[2:]])
        if operator == "softmax":
            return Sample((x, at))
    else:
        groups, width = chance.size(8), unit * chance.size(12)
        pixels = fixed([(-(-length // width), width)] * 4 + [(length,), ()])
        x = random_tensor(chance, dtype, chance.size(3), groups * unit * chance.size(6), *pixels)
        shape = x.shape[1:2]
    affine = [free([None, *[random_tensor(chance, dtype, *shape)] * 3]) for _ in range(2)]
    if operator == "batch_norm":
        return Sample(
            (x, random_tensor(chance, dtype, *shape), random_tensor(chance, dtype, *shape).abs(), *affine)
        )
    return Sample(
        (x, tuple(shape) if operator == "layer_norm" else groups, *affine), {"eps": free([1e-5, 0, 0.1])}
    )


def _samples(operator: str, shape: Shape, option: Any, long: Shape, long_option: Any, *more: Case) -> Samples:
    def ordinary() -> list[Sample]:
        inputs = _inputs(operator, shape, option, "float32", Generator(1))
        if operator in ("softmax", "batch_norm"):
            return [Sample(inputs)]
        return [Sample(inputs[:2], {"weight": inputs[2], "bias": inputs[3]})]

    return Samples(
        cases=[*_cases(operator, shape, option, long, long_option), *more],
        ordinary=ordinary,
        audit=lambda: [
            Sample(_inputs(operator, long, long_option, "float32", Generator(1)), name="long rows")
        ],
        launches=functools.partial(_launches, operator),
        random=functools.partial(_random, operator),
        switches=SWITCHES,
    )


SOFTMAX = _samples(
    "softmax", (9, 37), -1, (2, 2500), 1, case("softmax/columns", "float32", [(2, 16, 21)], dim=1)
)
LAYER_NORM = _samples("layer_norm", (9, 37), (37,), (2, 50, 50), (50, 50))
GROUP_NORM = _samples("group_norm", (2, 12, 3, 5), 4, (1, 6, 40, 55), 2)
BATCH_NORM = _samples("batch_norm", (2, 12, 3, 5), None, (1, 3, 40, 55), None)
