"""Sample inputs of `reduce`."""

import itertools
from collections.abc import Iterator

import numpy as np

from samebits.core.arrays import FLOATS
from samebits.core.chance import FLOAT_TYPES, Chance
from samebits.core.generator import Generator
from samebits.core.samples import Case, Sample, Samples, Zeros
from samebits.ops.reduce.params import OPERATIONS


def _cases(dtype: str, rows: int) -> list[Case]:
    def numbers(draw: Generator) -> tuple[np.ndarray, ...]:
        return (draw.numbers(dtype, rows, 7 * rows + 1, 3),)

    def spoiled(draw: Generator) -> tuple[np.ndarray, ...]:
        return (draw.spoiled(draw.numbers(dtype, 2 * rows, 6), one_in=4),)

    def midpoints(draw: Generator) -> tuple[np.ndarray, ...]:
        return (draw.midpoint_rows(rows, rows + 4, dtype),)

    jobs = [(numbers, 0, "sum"), (numbers, 1, "avg"), (numbers, 1, "sum2"), (numbers, 0, "max")]
    if dtype.startswith("float"):
        jobs += [(spoiled, 1, "sum"), (spoiled, 1, "min"), (midpoints, 1, "sum")]
    return [
        Case(f"reduce/{op}/{make.__name__}/{dtype}/{rows}", make, {"dim": dim, "op": op}, rows > 100)
        for make, dim, op in jobs
    ]


def _ordinary() -> Iterator[Sample]:
    draw = Generator(1)
    yield Sample((draw.uniform(-1, 1, 40, 48).astype("f4"), 1))
    yield Sample((draw.numbers("u1", 20, 30, 3), 0, 4, 4), name="bytes")


def _audit() -> Iterator[Sample]:
    draw = Generator(1)
    matrix = draw.uniform(-1, 1, 60, 300).astype("f4")
    yield Sample((matrix, 0, "sum"), name="column sums")
    yield Sample((matrix, 1, "sum"), name="row sums")
    yield Sample((draw.numbers("u1", 600, 14), 1, "avg"), name="means of bytes")


def _warmup() -> Iterator[Sample]:
    draw = Generator(1)
    matrices = draw.numbers("f4", 300, 400), draw.numbers("u1", 300, 400)
    return map(Sample, itertools.product(matrices, (0, 1), OPERATIONS))


def _launches(zeros: Zeros, dtype: str, _: str) -> Iterator[Sample]:
    dtype = dtype if dtype in FLOATS else "int32"
    yield Sample((zeros(dtype, 2000, 64), 0, "avg"))
    yield Sample((zeros(dtype, 3, 100_001), 1, "sum2"))
    yield Sample((zeros(dtype, 200, 3), 1, "max"))


def _random(chance: Chance) -> Sample:
    fixed, free, draw = chance.fixed, chance.free, chance.draw
    dtype = fixed([*FLOAT_TYPES, "uint8", "int8", "uint16", "int16", "int32"])
    op = free(fixed([["sum", "avg"], ["sum", "avg"], ["sum2"], ["min", "max"]]))
    length, channels, dim = chance.size(20_000), fixed([1, 1, 3, 4]), fixed([0, 1])
    lines, kind = chance.size(max(60_000 // (length * channels), 1)), dtype.replace("bfloat16", "float32")
    values = draw.numbers(kind, lines * channels, length)
    if "float" in dtype and length > 2 and free([True, False, False]):
        values[:3] = draw.midpoint_rows(len(values[:3]), length, kind)
    values = values.reshape(lines, channels, length).transpose((0, 2, 1) if dim else (2, 0, 1))
    return Sample(
        (chance.tensor(values, dtype), dim, op, fixed([None, None, "float32", "float64", "float16"]))
    )


REDUCE = Samples(
    cases=[
        *(case for dtype in ("uint8", "int16", "float16", "float32", "float64") for case in _cases(dtype, 5)),
        *(case for dtype in ("uint8", "float32") for case in _cases(dtype, 200)),
    ],
    ordinary=_ordinary,
    audit=_audit,
    warmup=_warmup,
    launches=_launches,
    random=_random,
    switches=[
        {
            "reduce.cpu.backend": {"BYTES_PER_THREAD": 999},
            "reduce.cpu.sweep_plan": {"STRIP": 200, "BYTES_PER_TASK": 999, "FEW_OUTPUTS": 20},
        },
        {
            "reduce.cuda.sweep_plan": {
                "MAX_ROUNDS_UNSPLIT": 0,
                "MIN_ROUNDS_IN_A_PART": 1,
                "MANY_SHORT_LINES": 1,
            },
            "reduce.cuda.backend": {"MANY_OUTPUTS": 6},
        },
    ],
)
