"""Sample inputs of RoIAlign and its gradient."""

import functools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from samebits.core.arrays import FLOATS, NARROW_FLOATS, type_name
from samebits.core.chance import FLOAT_TYPES, Chance
from samebits.core.generator import Generator
from samebits.core.samples import Case, Sample, Samples, Switch, Zeros

CPU_SWITCHES: list[Switch] = [
    {"roi_align.cpu.backend": {"PIXELS_PER_SAMPLE_WORTH_STAGING": 0}},
    {
        "roi_align.cpu.backend": {
            "PIXELS_PER_SAMPLE_WORTH_STAGING": 10**9,
            "SLAB_BYTES": 20_000,
            "SAMPLES_PER_THREAD": 99,
        }
    },
]
_SWITCHES: list[Switch] = [
    *CPU_SWITCHES,
    {
        "roi_align.cuda.forward": {
            "SAMPLES_PER_PIXEL_WORTH_STAGING": 1e-9,
            "SLAB_BYTES": 1,
            "SAMPLES_PER_PIXEL_IN_PLANES": 0,
        }
    },
    {"roi_align.cuda.planes": {"MIN_PROGRAMS": 1}, "roi_align.cuda.few_regions": {"MAX_SAMPLES": 0}},
    {"roi_align.cuda.contribution_plan": {"SCRATCH_BYTES": 40_000, "LONG_LIST": 32}},
    {"roi_align.cuda.contribution_plan": {"MAX_WINDOW_PIXELS": 200}},
    {
        "roi_align.cpu.backend": {"REGIONS_AT_ONCE": 5},
        "roi_align.cuda.contribution_plan": {"MAX_MEASURED": 7},
    },
]
_SCALES = 1 / 4, 1 / 8, 1 / 16, 1 / 32


def border_regions(
    draw: Generator, count: int, dtype: DTypeLike
) -> tuple[np.ndarray, np.ndarray, tuple[int, int], float, int, bool]:
    shape, bins, scale, ratio = (2, 4, 19, 23), (3, 5), 0.3, 2
    regions = draw.regions(count, shape[0], shape[2] / scale, shape[3] / scale, "f8")
    near = regions[::2]
    sizes, samples = np.array([shape[3], shape[2]]), ratio * np.array(bins[::-1])
    lengths = sizes * draw.uniform(0.2, 0.8, len(near), 2)
    edges = np.where(draw.integers(2, len(near), 2), sizes, -1)
    starts = edges - lengths * (draw.integers(math.lcm(*samples), len(near), 2) % samples + 0.5) / samples
    near[:, 1:] = (np.hstack([starts, starts + lengths]) + 0.5) / scale
    return draw.uniform(-1, 1, *shape).astype(dtype), regions.astype(dtype), bins, scale, ratio, True


def _cases(dtype: str, ratio: int, aligned: bool, large: bool) -> list[Case]:
    shape, regions, bins = ((3, 70, 41, 53), 300, (7, 7)) if large else ((2, 9, 8, 13), 5, (3, 4))

    def boxes(draw: Generator) -> np.ndarray:
        return draw.spoiled(draw.regions(regions, shape[0], shape[2] / 0.3, shape[3] / 0.3, dtype), one_in=60)

    def forward(draw: Generator) -> tuple[np.ndarray, ...]:
        return draw.spoiled(draw.uniform(-1, 1, *shape).astype(dtype), one_in=400), boxes(draw)

    def backward(draw: Generator) -> tuple[np.ndarray, ...]:
        return draw.spoiled(draw.uniform(-1, 1, regions, shape[1], *bins).astype(dtype), one_in=400), boxes(
            draw
        )

    name = f"ratio-{ratio}/{'aligned' if aligned else 'unaligned'}/{dtype}/{regions}"
    options = {"spatial_scale": 0.3, "sampling_ratio": ratio, "aligned": aligned}
    return [
        Case(f"roi_align/{name}", forward, {"output_size": bins, **options}, large),
        Case(
            f"roi_align_backward/{name}",
            backward,
            {"input_shape": shape, **options},
            large,
        ),
    ]


def _pyramid(draw: Generator) -> tuple[Any, ...]:
    maps = [draw.uniform(-1, 1, 2, 2, 160 >> level, 200 >> level).astype("f4") for level in range(4)]
    return maps, draw.regions(40, 2, 640, 800)


def _small() -> tuple[list[np.ndarray], np.ndarray, np.ndarray]:
    """Maps, regions, and a gradient by their bins."""
    draw = Generator(1)
    maps = [draw.uniform(-1, 1, 2, 3, 40 >> level, 48 >> level).astype("f4") for level in range(3)]
    return maps, draw.regions(9, 2, 320, 384), draw.uniform(-1, 1, 9, 3, 2, 4).astype("f4")


def _ordinary() -> Iterator[Sample]:
    (maps, *_), regions, _ = _small()
    yield Sample((maps, regions, 3), {"spatial_scale": 0.125})
    by_image = [regions[:4, 1:], regions[4:, 1:]]
    yield Sample((maps.transpose(0, 2, 3, 1), by_image, (2, 3), 0.125, 2, True), {"layout": "NHWC"}, "NHWC")


def _ordinary_backward() -> Iterator[Sample]:
    (maps, *_), regions, grad = _small()
    yield Sample((grad, regions, maps.shape, 0.125, 2))


def _ordinary_pyramid() -> Iterator[Sample]:
    maps, regions, _ = _small()
    maps[1] = maps[1].astype("f2")
    yield Sample((maps, regions, 2, _SCALES[1:], 2), {"canonical_scale": 56})


def _audit(backward: bool) -> Iterator[Sample]:
    draw, (maps, borders, bins, *sampling) = Generator(1), border_regions(Generator(0), 200, "f4")
    anywhere = draw.regions(40, len(maps), maps.shape[2] / sampling[0], maps.shape[3] / sampling[0])
    if backward:
        grad = draw.uniform(-1, 1, len(anywhere), maps.shape[1], *bins).astype("f4")
        yield Sample((grad, anywhere, maps.shape, *sampling), name="regions anywhere")
    else:
        yield Sample((maps, anywhere, bins, *sampling), name="regions anywhere")
        yield Sample((maps, borders, bins, *sampling), name="regions on borders")


def _audit_pyramid() -> Iterator[Sample]:
    maps, regions = _pyramid(Generator(1))
    yield Sample((maps, regions[:20], (3, 5), _SCALES), {"sampling_ratio": 2}, "four levels")


def _launches(zeros: Zeros, dtype: str, _: str) -> Iterator[Sample]:
    if dtype in NARROW_FLOATS:
        yield Sample((zeros(dtype, 1, 256, 7, 7), zeros(dtype, 200, 4), 7, 1, 2, True))
        yield Sample((zeros(dtype, 1, 256, 70, 70), zeros(dtype, 2, 4), 7, 1, 2, True))


def _pyramid_launches(zeros: Zeros, dtype: str, _: str) -> Iterator[Sample]:
    if dtype in FLOATS:
        yield Sample(([zeros(dtype, 1, 7, 7, 3)] * 2, zeros(dtype, 20, 4), 7, (1, 0.5)), {"layout": "NHWC"})


def _backward_launches(zeros: Zeros, dtype: str, _: str) -> Iterator[Sample]:
    """Adaptive sampling, then a ratio that takes several passes, one region, and then the usual case."""
    if dtype in FLOATS:
        for ratio, regions in ((0, 20), (3, 5000)):
            arrays = zeros(dtype, regions, 7, 7, 3), zeros(dtype, regions, 4)
            yield Sample((*arrays, (1, 7, 7, 3), 1, ratio), {"layout": "NHWC"})
        yield Sample((zeros(dtype, 1, 3, 7, 7), zeros(dtype, 1, 4), (1, 3, 7, 7), 1, 2))
    if dtype in NARROW_FLOATS:
        yield Sample((zeros(dtype, 20, 256, 7, 7), zeros(dtype, 20, 4), (1, 256, 7, 7), 1, 2))


def _mixed_launches(zeros: Zeros, grad_type: str, map_type: str) -> Iterator[Sample]:
    """In a pyramid, a map's gradient may have another type than that of the bins."""
    if grad_type in FLOATS and map_type != grad_type:
        options = {"scales": [1], "aligned": True, "canonical_scale": 224, "canonical_level": 4}
        for ratio, layout, shape in ((2, "NCHW", (20, 256, 7, 7)), (3, "NHWC", (5000, 7, 7, 3))):
            inputs = zeros(grad_type, *shape), zeros(grad_type, shape[0], 4), (1, *shape[1:]), map_type
            yield Sample(inputs, options | {"sampling_ratio": ratio, "layout": layout})


def _random_pyramid(chance: Chance, levels: int = 3) -> Sample:
    fixed, free, draw = chance.fixed, chance.free, chance.draw
    dtype, layout, ratio = fixed(FLOAT_TYPES), fixed(["NCHW", "NHWC"]), fixed([-1, 2, 2, 1, 3])
    channels, images = fixed([1, 3, 8, 20, 64, 130]), chance.size(3)
    height, width, count = chance.size(24), chance.size(24), chance.size(24)
    bins = chance.size(7), chance.size(7)
    regions = draw.regions(count, images, 4 * height, 4 * width, "f8") * free([1, 1, 1, 1, 1, 0.01, 0])
    shapes = [(images, -(-height >> level), -(-width >> level), channels) for level in range(levels)]
    order = (0, 1, 2, 3) if layout == "NHWC" else (0, 3, 1, 2)
    maps = [chance.tensor(draw.uniform(-1, 1, *shape).transpose(order), dtype) for shape in shapes]
    inputs = (
        maps,
        chance.tensor(regions, fixed(["float32", dtype])),
        bins,
        _SCALES[:levels],
        ratio,
        free([False, True]),
    )
    return Sample(inputs, {"layout": layout, "canonical_scale": 60})


def _random(chance: Chance) -> Sample:
    ((maps,), regions, bins, (scale,), *sampling), options, _ = _random_pyramid(chance, levels=1)
    return Sample((maps, regions, bins, scale, *sampling), {"layout": options["layout"]})


def _random_backward(chance: Chance) -> Sample:
    (maps, regions, bins, *sampling), options, _ = _random(chance)
    rows = len(regions)
    shape = (rows, *bins, maps.shape[3]) if options["layout"] == "NHWC" else (rows, maps.shape[1], *bins)
    grad = chance.tensor(chance.draw.uniform(-1, 1, *shape), type_name(maps.dtype))
    return Sample((grad, regions, maps.shape, *sampling), options)


_CASES = [
    _cases(*each, large)
    for large in (False, True)
    for each in (("float32", 2, True), ("float32", 0, False), ("float64", 3, False), ("float16", 0, True))
]
_PYRAMID_OPTIONS = {"output_size": (4, 6), "scales": _SCALES, "sampling_ratio": 2}

ROI_ALIGN = Samples(
    cases=[forward for forward, _ in _CASES],
    ordinary=_ordinary,
    audit=functools.partial(_audit, False),
    launches=_launches,
    random=_random,
    switches=_SWITCHES,
)
ROI_ALIGN_BACKWARD = Samples(
    cases=[backward for _, backward in _CASES],
    ordinary=_ordinary_backward,
    audit=functools.partial(_audit, True),
    launches=_backward_launches,
    random=_random_backward,
    switches=_SWITCHES,
)
MULTISCALE_ROI_ALIGN = Samples(
    cases=[Case("multiscale_roi_align/float32", _pyramid, _PYRAMID_OPTIONS)],
    ordinary=_ordinary_pyramid,
    audit=_audit_pyramid,
    launches=_pyramid_launches,
    random=_random_pyramid,
    switches=_SWITCHES,
)
MULTISCALE_ROI_ALIGN_BACKWARD = Samples(launches=_mixed_launches)
