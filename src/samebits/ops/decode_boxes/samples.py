"""Sample inputs of `decode_boxes` and its gradient."""

import functools
from collections.abc import Iterator

import numpy as np

from samebits.core.arrays import FLOATS
from samebits.core.chance import FLOAT_TYPES, Chance
from samebits.core.generator import Generator
from samebits.core.samples import Case, Sample, Samples, Zeros


def _cases(dtype: str) -> list[Case]:
    """The last is for the gradient."""

    def moderate(draw: Generator) -> tuple[np.ndarray, ...]:
        return draw.spoiled(draw.uniform(-25, 25, 2, 150, 4).astype(dtype), one_in=40), draw.detections(
            150, dtype
        )

    def with_grad(draw: Generator) -> tuple[np.ndarray, ...]:
        return draw.uniform(-1, 1, 2, 150, 4).astype(dtype), *moderate(draw)

    def whole_range_of_exp(draw: Generator) -> tuple[np.ndarray, ...]:
        reach = 760 if dtype == "float64" else 110
        deltas = draw.uniform(-reach, reach, 500, 4) / (1 << draw.integers(12, 500, 4)) * [0, 0, 1, 1]
        return deltas.astype(dtype), np.array([-1, -1, 1, 1], dtype)

    by_weights = {"weights": (10, 10, 5, 5), "image_size": (150.3, 190.7)}
    return [
        Case(f"decode_boxes/weights/{dtype}", moderate, by_weights),
        Case(f"decode_boxes/variances/{dtype}", moderate, {"variances": (0.1, 0.1, 0.2, 0.2)}),
        Case(f"decode_boxes/exp/{dtype}", whole_range_of_exp, {"max_exponent": None}),
        Case(f"decode_boxes_backward/{dtype}", with_grad, by_weights),
    ]


def _ordinary() -> Iterator[Sample]:
    draw = Generator(1)
    arrays = draw.uniform(-1, 1, 2, 60, 4).astype("f4"), draw.detections(60)
    yield Sample(arrays)
    yield Sample(arrays, {"weights": (10, 10, 5, 5), "image_size": (90, 99.5)}, "clipped")
    sizes = np.array([[90, 100], [110, 80]], "f4")
    yield Sample(arrays, {"variances": (0.1, 0.1, 0.2, 0.2), "image_size": sizes}, "sizes")


def _audit() -> Iterator[Sample]:
    draw = Generator(1)
    yield Sample((draw.uniform(-1, 1, 300, 4).astype("f4"), draw.detections(300)), name="clusters")


def _launches(arrays: int, zeros: Zeros, dtype: str, _: str) -> Iterator[Sample]:
    if dtype in FLOATS:
        for coding in ("weights", "variances"):
            yield Sample((zeros(dtype, 2, 600, 4),) * arrays, {coding: (1, 1, 1, 1)})


def _random(chance: Chance) -> Sample:
    dtype, images, count = chance.fixed(FLOAT_TYPES), chance.size(3), chance.size(3000)
    deltas = chance.draw.uniform(-3, 3, images, count, 4) * chance.free([1, 1, 40])
    factors = chance.free([(1, 1, 1, 1), (10, 10, 5, 5), (0.1, 0.1, 0.2, 0.2)])
    options = {
        chance.fixed(["weights", "variances"]): factors,
        "image_size": chance.free([None, (300, 200.5)]),
    }
    return Sample((chance.tensor(deltas, dtype), chance.boxes(count, dtype)), options)


_CASES = [_cases(dtype) for dtype in ("float16", "float32", "float64")]

DECODE_BOXES = Samples(
    cases=[case for each in _CASES for case in each[:-1]],
    ordinary=_ordinary,
    audit=_audit,
    launches=functools.partial(_launches, 2),
    random=_random,
    switches=[{"decode_boxes.cpu.backend": {"BOXES_PER_THREAD": 50}}],
)
DECODE_BOXES_BACKWARD = Samples(cases=[each[-1] for each in _CASES], launches=functools.partial(_launches, 3))
