"""Sample inputs of `topk` and `sort`."""

import functools
import math
from collections.abc import Iterator
from typing import Any

from samebits.core.chance import FLOAT_TYPES, Chance
from samebits.core.generator import Generator
from samebits.core.samples import Case, Sample, Samples, Switch, Zeros

_SWITCHES: list[Switch] = [
    {"ordering.cpu.backend": {"VALUES_PER_THREAD": 50, "MAX_INSERTED": 0, "MIN_ROOM": 0}},
    {"ordering.cpu.backend": {"MAX_ROOM": 99}, "ordering.cpu.piles": {"VALUES_PER_PILE": 50}},
    {"ordering.cuda.backend": {"FIRST_RUN": 4, "BEST_RUN": 8, "FAN_IN": 4}},
    {"ordering.cuda.sieve": {"MIN_VALUES": 0, "MIN_GROUPS_PER_KEPT": 1}},
]


def _case(name: str, dtype: str, shape: tuple[int, ...], large: bool = False, **options: Any) -> Case:
    def tied(draw: Generator) -> tuple[Any, ...]:
        if "int" in dtype:
            return (draw.numbers(dtype, 9)[draw.integers(9, *shape)],)
        return (draw.spoiled(draw.scores(math.prod(shape), dtype), 20).reshape(shape),)

    return Case(f"{name}/{dtype}", tied, options, large)


def _launches(zeros: Zeros, _: str, dtype: str) -> Iterator[Sample]:
    return (Sample((zeros(dtype, 2, length), 5)) for length in (9, 9000, 2**18))


def _random(has_k: bool, chance: Chance) -> Sample:
    length, dim = chance.size(chance.fixed([300, 9000, 90_000])), chance.free(range(3))
    others = chance.size(max(2, 3000 // length)), chance.size(3)
    x = chance.scores(chance.fixed([*FLOAT_TYPES, "int64", "uint8"]), *others[:dim], length, *others[dim:])
    return Sample((x, *[chance.size(length)] * has_k, dim, chance.free([False, True])))


TOPK = Samples(
    cases=[
        *(_case("topk/tied", dtype, (3, 40), k=12) for dtype in ("float32", "float64", "float16", "int64")),
        _case("topk/least", "float32", (30, 4), k=25, dim=0, largest=False),
        _case("topk/large", "float32", (2, 70_000), True, k=1000),
    ],
    launches=_launches,
    random=functools.partial(_random, True),
    switches=_SWITCHES,
)
SORT = Samples(
    cases=[
        _case("sort/ascending", "float32", (2, 30, 3), dim=1),
        _case("sort/descending", "int16", (2, 30), descending=True),
        _case("sort/large", "float32", (5000,), True),
    ],
    warmup=lambda: [Sample((Generator(1).scores(160_000),))],  # which is dealt into piles
    random=functools.partial(_random, False),
    switches=_SWITCHES,
)
