"""Sample inputs of the pools."""

from samebits.core.chance import Chance
from samebits.core.generator import Generator
from samebits.core.samples import Case, Sample, Samples, Switch
from samebits.ops.layers.samples import (
    FINGERPRINTED_TYPES,
    SOAKED_TYPES,
    case,
    float_type,
    in_both_layouts,
    random_image,
)

_SWITCHES: list[Switch] = [{"pools.cpu.backend": {"VALUES_PER_THREAD": 30, "LEAST_CHANNELS": 5}}]
_IMAGE = [(2, 3, 11, 8)]


def _random_fixed(chance: Chance) -> Sample:
    x, free = random_image(chance, chance.fixed(SOAKED_TYPES)), chance.free
    kernel = tuple(chance.size(min(side, 9)) for side in x.shape[2:])
    stride, padding = (chance.size(4), chance.size(4)), tuple(free(range(taps // 2 + 1)) for taps in kernel)
    return Sample(
        (x, kernel, stride, padding, free([False, True]), free([False, True]), free([None, None, 7]))
    )


def _random_adaptive(chance: Chance) -> Sample:
    x = random_image(chance, chance.fixed(SOAKED_TYPES))
    return Sample((chance.free([x, x, x.round()]), (chance.size(20), chance.size(20))))


def _tied(draw: Generator) -> tuple[object, ...]:
    return draw.spoiled(draw.scores(528), 20).reshape(_IMAGE[0]), (4, 3)


AVG_POOL2D = Samples(
    cases=[
        *(
            case("avg_pool2d/padded", dtype, _IMAGE, kernel_size=3, stride=2, padding=1)
            for dtype in FINGERPRINTED_TYPES
        ),
        case(
            "avg_pool2d/spoiled",
            "float32",
            _IMAGE,
            spoiled=True,
            kernel_size=(2, 3),
            padding=1,
            ceil_mode=True,
            count_include_pad=False,
        ),
    ],
    launches=lambda zeros, dtype, _: in_both_layouts(zeros(float_type(dtype), 1, 8, 6, 6), 2),
    random=_random_fixed,
    switches=_SWITCHES,
)
ADAPTIVE_AVG_POOL2D = Samples(
    cases=[case(f"adaptive_avg_pool2d/{side}", "float32", _IMAGE, output_size=side) for side in (1, 3)],
    random=_random_adaptive,
    switches=_SWITCHES,
)
ADAPTIVE_MAX_POOL2D = Samples(
    cases=[Case("adaptive_max_pool2d/tied/float32", _tied, {})],
    launches=lambda zeros, dtype, _: [Sample((zeros(float_type(dtype), 1, 8, 6, 6), 2))],
    random=_random_adaptive,
    switches=_SWITCHES,
)
