"""Sample inputs of the products."""

import functools
from collections.abc import Iterator
from typing import Any

from samebits.core.chance import Chance
from samebits.core.generator import Generator
from samebits.core.samples import Case, Sample, Samples, Switch, Zeros
from samebits.ops.layers.params import pair
from samebits.ops.layers.samples import (
    FINGERPRINTED_TYPES,
    SOAKED_TYPES,
    case,
    channels_last,
    float_type,
    in_both_layouts,
    random_tensor,
    sample,
)

SWITCHES: list[Switch] = [
    {"products.cpu.backend": {"STEPS_PER_THREAD": 500}},
    {
        "products.cpu.gemm": {"MAX_ROWS": 12},
        "products.cpu.depthwise": {"USUAL_BYTES": 1, "VALUES_PER_TASK": 9},
    },
    {"products.cuda.tiles": {"MIN_STEPS_TO_PACK": 0, "MIN_PIXELS_TO_PACK": 0}},
    {"products.cuda.tiles": {"MIN_PIECES": 2}},
    {"products.cuda.tiles": {"MIN_LONG_TERMS": 0, "LONG_CHANNELS": 1}},
    # A GPU that small finds every product large, and so takes the large tiles.
    {"products.cuda.tiles": {"PROCESSORS": 1}},
    {"products.cuda.tiles": {"PROCESSORS": 6}},
]


def _conv2d_launches(zeros: Zeros, dtype: str, _: str) -> Iterator[Sample]:
    new = functools.partial(zeros, float_type(dtype))
    yield from in_both_layouts(new(8, 64, 100, 100), new(128, 64, 3, 3), new(128), padding=1)
    yield Sample((new(1, 3, 64, 64), new(16, 3, 7, 7)))
    yield from in_both_layouts(new(1, 32, 20, 20), new(32, 1, 3, 3), groups=32)
    yield Sample((channels_last(new(1, 6, 20, 20)), new(6, 1, 2, 4)), {"groups": 6})


def _launches_of(*shapes: tuple[int, ...]) -> Any:
    return lambda zeros, dtype, _: [Sample(tuple(zeros(float_type(dtype), *shape) for shape in shapes))]


def _random_convolution(chance: Chance, transposed: bool) -> Sample:
    fixed, free = chance.fixed, chance.free
    dtype = fixed(SOAKED_TYPES)
    unit = fixed([1, 4, 16, 16])
    kind = fixed(["dense"] * 4 + ["groups", "depthwise"])
    groups = 1 if kind == "dense" else free([2, 3]) if kind == "groups" else unit * chance.size(96 // unit, 2)
    channels, filters = (
        1 if kind == "depthwise" else unit * chance.size(160 // unit // groups) for _ in "cf"
    )
    taps = fixed([(1, 1), (1, 1), (3, 3), (3, 3), (5, 5), None]) or (chance.size(7), chance.size(4))
    stride, dilation = (free([1, 1, 1, 2, 2, (3, 1), (2, 4)]) for _ in "sd")
    padding = 0 if taps == (1, 1) and fixed([True, True, False]) else (free(range(taps[0])), free(range(4)))
    least = 8 if transposed else 1 + (max(taps) - 1) * max(pair("dilation", dilation))
    sides = [least - 1 + min(unit, 4) * chance.size(32 // min(unit, 4) // (1 + transposed)) for _ in "hw"]
    weights = (groups * channels, filters) if transposed else (groups * filters, channels)
    shapes = [
        (chance.size(4), groups * channels, *sides),
        (*weights, *taps),
        *[(groups * filters,)] * free([0, 1]),
    ]
    options = {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}
    if transposed and stride == 2:
        options["output_padding"] = free([0, 1, (0, 1)])
    return Sample(tuple(random_tensor(chance, dtype, *shape) for shape in shapes), options)


def _random_sizes(chance: Chance) -> tuple[int, ...]:
    unit = chance.fixed([1, 4])
    return tuple(unit * chance.size(most // unit) for most in (400, 1200, 300))


def _random_linear(chance: Chance) -> Sample:
    dtype, (rows, terms, outputs) = chance.fixed(SOAKED_TYPES), _random_sizes(chance)
    leading = chance.free([(), (rows,), (rows,), (chance.size(3), rows)])
    shapes = [(*leading, terms), (outputs, terms), *[(outputs,)] * chance.free([0, 1])]
    return Sample(tuple(random_tensor(chance, dtype, *shape) for shape in shapes))


def _random_matmul(chance: Chance) -> Sample:
    dtype, (rows, terms, columns) = chance.fixed(SOAKED_TYPES), _random_sizes(chance)
    first, second = chance.free(
        [((), ()), ((), ()), ((3,), (3,)), ((2, 1), (2,)), ((), (2,)), ((2, 1, 2), (2, 2, 1))]
    )
    shapes = (*first, -(-rows // (1 + len(first))), terms), (*second, terms, columns)
    shapes = chance.free([shapes] * 6 + [((terms,), shapes[1]), (shapes[0], (terms,))])
    return Sample(tuple(random_tensor(chance, dtype, *shape) for shape in shapes))


def _random_attention(chance: Chance) -> Sample:
    fixed, free = chance.fixed, chance.free
    dtype = fixed(SOAKED_TYPES)
    unit = fixed([1, 4])
    kind = fixed(["plain", "causal", "bool", "float", "grouped"])
    batch, heads, queries = chance.size(3), chance.size(3), chance.size(150)
    keys, width = unit * chance.size(fixed([60, 1300]) // unit), unit * chance.size(64 // unit)
    shapes = (batch, heads * (1 + (kind == "grouped")), queries, width), *[(batch, heads, keys, width)] * 2
    inputs = [random_tensor(chance, dtype, *shape) for shape in shapes]
    if kind in ("bool", "float"):
        mask = random_tensor(
            chance, dtype, *free([(queries, keys), (batch, 1, 1, keys), (heads, queries, 1)])
        )
        inputs.append(mask > 0 if kind == "bool" else mask)
    options = {
        "is_causal": kind == "causal",
        "enable_gqa": kind == "grouped",
        "scale": free([None, 0.01, -0.3]),
    }
    return Sample(tuple(inputs), options)


def _masked_attention(draw: Generator) -> tuple[Any, ...]:
    """Some queries see no key."""
    arrays = [draw.numbers("f4", 2, 2, count, 6) for count in (12, 5, 5)]
    return (*arrays, draw.integers(3, 2, 1, 12, 5) == 0)


def _attention_launches(zeros: Zeros, dtype: str, _: str) -> Iterator[Sample]:
    for mask in None, zeros("bool", 16, 16):
        yield Sample((*[zeros(float_type(dtype), 16, 16)] * 3, mask))


CONV2D = Samples(
    cases=[
        *(
            case("conv2d/3x3", dtype, [(1, 16, 4, 5), (6, 16, 3, 3), (6,)], padding=1)
            for dtype in FINGERPRINTED_TYPES
        ),
        case("conv2d/stem", "float32", [(2, 3, 11, 9), (5, 3, 7, 7)], stride=2, padding=(3, 2)),
        case(
            "conv2d/groups",
            "float32",
            [(1, 6, 7, 6), (4, 3, 2, 3)],
            dilation=(3, 1),
            padding="same",
            groups=2,
        ),
        *(
            case(
                "conv2d/depthwise", dtype, [(1, 3, 6, 19), (3, 1, 5, 5), (3,)], stride=2, padding=2, groups=3
            )
            for dtype in FINGERPRINTED_TYPES[:2]
        ),
        case("conv2d/spoiled", "float32", [(2, 2, 8, 8), (12, 2, 2, 2), (12,)], spoiled=True, padding=1),
        case("conv2d/large", "float32", [(2, 64, 25, 34), (96, 64, 3, 3), (96,)], large=True, padding=1),
    ],
    ordinary=lambda: [
        sample("strided", (2, 4, 6, 7), (5, 4, 3, 3), (5,), stride=2, padding=(1, 0)),
        sample("depthwise", (1, 4, 6, 7), (4, 1, 3, 3), padding="same", groups=4),
    ],
    audit=lambda: [sample("3 x 3", (1, 32, 12, 12), (16, 32, 3, 3), (16,), padding=1)],
    warmup=lambda: [sample("weights to reorder", (1, 64, 50, 50), (64, 64, 3, 3))],
    launches=_conv2d_launches,
    random=functools.partial(_random_convolution, transposed=False),
    switches=SWITCHES,
)
CONV_TRANSPOSE2D = Samples(
    cases=[
        *(
            case("conv_transpose2d/2x2", dtype, [(1, 130, 2, 3), (130, 2, 2, 2), (2,)], stride=2)
            for dtype in FINGERPRINTED_TYPES
        ),
        case(
            "conv_transpose2d/overlapping",
            "float32",
            [(2, 6, 4, 3), (6, 2, 4, 3), (4,)],
            spoiled=True,
            stride=(2, 3),
            padding=1,
            output_padding=(1, 2),
            groups=2,
            dilation=(1, 2),
        ),
    ],
    ordinary=lambda: [sample("", (2, 4, 3, 4), (4, 3, 2, 2), (3,), stride=2)],
    audit=lambda: [sample("2 x 2", (1, 200, 7, 7), (200, 8, 2, 2), (8,), stride=2)],
    launches=_launches_of((1, 8, 5, 5), (8, 8, 2, 2)),
    random=functools.partial(_random_convolution, transposed=True),
    switches=SWITCHES,
)
LINEAR = Samples(
    cases=[
        *(case("linear/pieces", dtype, [(3, 400), (7, 400), (7,)]) for dtype in FINGERPRINTED_TYPES),
        case("linear/large", "float32", [(2, 150, 1000), (130, 1000), (130,)], large=True),
    ],
    ordinary=lambda: [sample("", (2, 3, 8), (5, 8), (5,))],
    audit=lambda: [sample("1,000 terms", (20, 1000), (30, 1000), (30,))],
    launches=_launches_of((100, 2048), (256, 2048)),
    random=_random_linear,
    switches=SWITCHES,
)
MATMUL = Samples(
    cases=[
        *(case("matmul/broadcast", dtype, [(2, 1, 3, 130), (2, 130, 4)]) for dtype in FINGERPRINTED_TYPES),
        case("matmul/vector", "float32", [(9, 300), (300,)]),
        case("matmul/spoiled", "float32", [(20, 5), (5, 20)], spoiled=True),
        case("matmul/large", "float32", [(4, 100, 333), (4, 333, 70)], large=True),
    ],
    ordinary=lambda: [sample("", (2, 3, 8), (8, 5))],
    audit=lambda: [sample("1,000 terms", (20, 1000), (1000, 30))],
    launches=_launches_of((8, 850, 32), (8, 32, 850)),
    random=_random_matmul,
    switches=SWITCHES,
)
ATTENTION = Samples(
    cases=[
        *(
            case("attention/added-mask", dtype, [(2, 3, 8), (2, 7, 8), (2, 7, 5), (3, 7)])
            for dtype in FINGERPRINTED_TYPES
        ),
        case(
            "attention/causal",
            "float32",
            [(4, 6, 5), (2, 9, 5), (2, 9, 3)],
            is_causal=True,
            scale=0.1,
            enable_gqa=True,
        ),
        Case("attention/boolean-mask/float32", _masked_attention, {}),
        case("attention/large", "float32", [(2, 70, 32), (2, 1100, 32), (2, 1100, 32)], large=True),
    ],
    ordinary=lambda: [Sample(_masked_attention(Generator(1)))],
    audit=lambda: [sample("300 keys", (2, 20, 16), (2, 300, 16), (2, 300, 16))],
    launches=_attention_launches,
    random=_random_attention,
    switches=[
        *SWITCHES,
        {"products.attention": {"MAX_SCORES_AT_ONCE": {"cpu": 0, "cuda": 9999}, "MIN_QUERIES_AT_ONCE": 21}},
    ],
)
