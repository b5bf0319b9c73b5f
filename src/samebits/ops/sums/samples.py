"""Sample inputs of the sums."""

from collections.abc import Iterator

from samebits.core.chance import Chance
from samebits.core.samples import Sample, Samples, Zeros
from samebits.ops.layers.samples import (
    FINGERPRINTED_TYPES,
    SOAKED_TYPES,
    case,
    float_type,
    random_image,
    random_tensor,
)


def _random_total(chance: Chance) -> Sample:
    dims = chance.fixed([None, 1, -1, (2, 3), (0, 2), (3, 0, 2), (1, 3)])
    return Sample((random_image(chance, chance.fixed(SOAKED_TYPES)), dims, chance.free([False, True])))


def _random_cumsum(chance: Chance) -> Sample:
    length, dim = chance.size(5000), chance.free(range(4))
    others = chance.size(max(2, 3000 // length)), chance.size(5), chance.size(4)
    return Sample(
        (random_tensor(chance, chance.fixed(SOAKED_TYPES), *others[:dim], length, *others[dim:]), dim)
    )


def _cumsum_launches(zeros: Zeros, dtype: str, _: str) -> Iterator[Sample]:
    yield Sample((zeros(float_type(dtype), 2, 600), 1))


SUM_OVER = Samples(
    cases=[case("sum_over/apart", "float32", [(3, 4, 5, 6)], dim=(0, 2))],
    launches=lambda zeros, dtype, _: [Sample((zeros(float_type(dtype), 40, 30), 1))],
    random=_random_total,
)
MEAN_OVER = Samples(
    cases=[case("mean_over/pixels", "float32", [(2, 3, 5, 6)], dim=(-1, -2), keepdim=True)],
    random=_random_total,
)
CUMSUM = Samples(
    cases=[
        *(case("cumsum/short", dtype, [(2, 25, 3)], dim=1) for dtype in FINGERPRINTED_TYPES),
        case("cumsum/pieces", "float64", [(2, 600)], dim=-1),
        case("cumsum/spoiled", "float32", [(30, 9)], spoiled=True, dim=1),
    ],
    launches=_cumsum_launches,
    random=_random_cumsum,
    switches=[{"sums.cpu.backend": {"VALUES_PER_TASK": 30}}],
)
