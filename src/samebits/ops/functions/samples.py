"""Sample inputs of the functions."""

import functools
import math
from collections.abc import Iterator

import numpy as np

from samebits.core.chance import Chance
from samebits.core.generator import Generator
from samebits.core.samples import Case, Sample, Samples, Switch, Zeros
from samebits.ops.functions.params import BINARY, UNARY
from samebits.ops.layers.samples import SOAKED_TYPES, float_type

_SWITCHES: list[Switch] = [{"functions.cpu.backend": {"VALUES_PER_TASK": 37}}]


def arguments(draw: Generator, dtype: str, count: int) -> np.ndarray:
    """Near 0, near 1, out to where exponentials end, whole, of any exponent, and the type's own extremes."""
    limits, some = np.finfo(dtype), count // 6
    kinds = [
        draw.numbers("f8", some),
        draw.uniform(-1, 1, some) / (1 << draw.integers(20, some)) + 2 * draw.integers(2, some) - 1,
        draw.uniform(-1.2, 1.2, some) * limits.maxexp * 0.7 / (1 << draw.integers(4, some)),
        (draw.integers(41, some) - 20) / 2,
        np.ldexp(draw.uniform(-1, 1, some), draw.integers(2 * limits.maxexp + 20, some) - limits.maxexp - 21),
    ]
    with np.errstate(under="ignore"):
        values = np.concatenate([*kinds, draw.uniform(-6, 6, count - 5 * some)]).astype(dtype)
    return draw.spoiled(values[draw.bits(count).argsort()], 10)


def _inputs(dtype: str, arrays: int, draw: Generator) -> tuple[np.ndarray, ...]:
    return tuple(arguments(draw, dtype, 120 * arrays) for _ in range(arrays))


def _cases(operator: str, functions: tuple[str, ...], arrays: int) -> list[Case]:
    return [
        Case(
            f"{operator}/{function}/{dtype}",
            functools.partial(_inputs, dtype, arrays),
            {"function": function},
        )
        for function in functions
        for dtype in ("float32", "float64", *["float16"] * (function in ("gelu", "log", "pow")))
    ]


def _launches(functions: tuple[str, ...], arrays: int, zeros: Zeros, dtype: str, _: str) -> Iterator[Sample]:
    return (Sample((*[zeros(float_type(dtype), 8)] * arrays, function)) for function in functions)


def _random(functions: tuple[str, ...], arrays: int, chance: Chance) -> Sample:
    import torch

    dtype = chance.fixed(SOAKED_TYPES)
    shape = chance.free([(chance.size(20_000),), (2, chance.size(9), 4, chance.size(99))])
    shapes = [shape, chance.free([shape, (), shape[-1:]])][:arrays]
    values = [
        arguments(chance.draw, dtype.replace("bfloat16", "float32"), math.prod(each)) for each in shapes
    ]
    tensors = [
        torch.from_numpy(each.reshape(shapes[at])).to(getattr(torch, dtype)) for at, each in enumerate(values)
    ]
    return Sample((*tensors, chance.free(functions)))


ELEMENTWISE, PAIRWISE = (
    Samples(
        cases=_cases(operator, functions, arrays),
        launches=functools.partial(_launches, functions, arrays),
        random=functools.partial(_random, functions, arrays),
        switches=_SWITCHES,
    )
    for operator, functions, arrays in (("elementwise", UNARY, 1), ("pairwise", BINARY, 2))
)
