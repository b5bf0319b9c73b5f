"""The RoIAlign rows. Their maps and regions are synthetic, in the sizes of a two-stage detector."""

import functools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torchvision

import samebits
import samebits.torch
from benchmarks.case import Call, Case, Goals, Growth, placed
from samebits.core.generator import Generator

SHAPE, SCALE, IMAGE = (2, 256, 200, 304), 0.25, np.array([1216, 800])


def cases(_workloads: Path | None) -> Iterator[Case | Growth]:
    for operator, cpu, planar, packed in ("roi_align", 20, 3, 4), ("roi_align_backward", 35, 6, 9):
        yield _case(operator, "NCHW", goals={"cpu": (3, cpu), "cuda": (2, planar)})
        yield _case(operator, "NHWC", layout="NHWC", goals={"cpu": (3, cpu), "cuda": (3, packed)})
        yield _case(operator, "adaptive", ratio=-1)
        yield _case(operator, "adaptive, NHWC", ratio=-1, layout="NHWC")
        yield _case(operator, "14 x 14", bins=14)
        yield _case(operator, "float16", dtype="f2")
        yield _case(operator, "whole map, adaptive", "whole", ratio=-1)
        yield _case(operator, "one region", "one", goals={"cpu": (1, 1), "cuda": (1, 1)})
    yield _case("roi_align_backward", "clustered", "clustered", goals={"cuda": (1, 1)})
    yield _case("roi_align_backward", "padded", "padded", goals={"cuda": (0.33, 1)})
    for name, kind, is_deterministic, goals in (
        ("and backward", "scattered", False, (2, 2)),
        ("and backward, regions of all sizes", "all sizes", False, (2, 2)),
        ("and backward, deterministic mode", "scattered", True, (100, 250)),
    ):
        step = functools.partial(_training_step, kind, is_deterministic)
        yield Case("roi_align", name, [1024], step, {"cuda": goals}, ("cuda",))
    yield Case("MultiScaleRoIAlign", "and backward, four levels", [1024], _pyramid_step, {})
    for operator in ("roi_align", "roi_align_backward"):
        yield Growth(operator, "regions", (1000, 10_000), functools.partial(_growing_regions, operator))


@functools.cache
def values(*shape: int) -> np.ndarray:
    return Generator(3).uniform(-1, 1, *shape).astype("f4")


@functools.cache
def regions(kind: str, count: int = 1024) -> np.ndarray:
    draw = Generator(4)
    if kind == "padded":
        return np.zeros((count, 5), "f4")
    if kind == "one":
        return regions("scattered")[:1]
    if kind == "whole":
        return np.float32([[row // 32, 0, 0, *IMAGE] for row in range(64)])
    if kind == "clustered":
        objects = np.array([[0, 100, 100, 160, 180], [0, 600, 300, 760, 420], [1, 400, 400, 500, 500]])
        jitter = draw.uniform(-8, 8, 512, 5) * [0, 1, 1, 1, 1]
        return (objects[np.arange(512) * 3 // 512] + jitter).astype("f4")
    if kind == "all sizes":
        sides = draw.uniform(22, 44, count, 2) * (1 << draw.integers(5, count, 1))
    else:
        sides = draw.uniform(16, 165, count, 2)
    corners = draw.uniform(0, 1, count, 2) * (IMAGE - sides)
    return np.column_stack([np.arange(count) * 2 // count, corners, corners + sides]).astype("f4")


def _case(
    operator: str,
    name: str,
    kind: str = "scattered",
    *,
    layout: str = "NCHW",
    ratio: int = 2,
    bins: int = 7,
    dtype: str = "f4",
    goals: Goals | None = None,
) -> Case:
    boxes, forward = regions(kind).astype(dtype), operator == "roi_align"
    order = (0, 2, 3, 1) if layout == "NHWC" else (0, 1, 2, 3)

    def prepare(library: str, device: str | None) -> Call:
        data = values(*SHAPE) if forward else values(len(boxes), SHAPE[1], bins, bins)
        if library == "torchvision":  # NCHW is its faster layout
            arrays = placed(device, data.astype(dtype), boxes)
            if forward:
                return functools.partial(torchvision.ops.roi_align, *arrays, bins, SCALE, ratio, True)
            backward = torch.ops.torchvision._roi_align_backward
            return functools.partial(backward, *arrays, SCALE, bins, bins, *SHAPE, ratio, True)
        arrays = placed(device, data.transpose(order).astype(dtype, order="C"), boxes)
        size = bins if forward else tuple(SHAPE[axis] for axis in order)
        return functools.partial(
            getattr(samebits, operator), *arrays, size, SCALE, ratio, True, layout=layout
        )

    return Case(operator, name, [len(boxes)], prepare, goals or {}, equals_torchvision=dtype == "f4")


def _training_step(kind: str, is_deterministic: bool, library: str, device: str | None) -> Call:
    maps, boxes, grad = placed(device or "cpu", values(*SHAPE), regions(kind), values(1024, SHAPE[1], 7, 7))
    pool = samebits.roi_align if library == "samebits" else torchvision.ops.roi_align
    maps.requires_grad_()

    def step() -> Any:
        return torch.autograd.grad(pool(maps, boxes, 7, SCALE, 2, True), maps, grad)[0]

    def deterministic_step() -> Any:
        torch.use_deterministic_algorithms(True)
        try:
            return step()
        finally:
            torch.use_deterministic_algorithms(False)

    return deterministic_step if is_deterministic else step


def _pyramid_step(library: str, device: str | None) -> Call:
    levels = [values(*SHAPE[:2], SHAPE[2] >> level, SHAPE[3] >> level) for level in range(4)]
    corners = np.split(regions("all sizes")[:, 1:].copy(), 2)
    grad, *arrays = placed(device or "cpu", values(1024, SHAPE[1], 7, 7), *levels, *corners)
    maps = {name: level.requires_grad_() for name, level in zip("0123", arrays, strict=False)}
    module = (samebits.torch if library == "samebits" else torchvision.ops).MultiScaleRoIAlign(
        list(maps), 7, 2
    )
    return lambda: torch.autograd.grad(module(maps, arrays[4:], [(800, 1216)] * 2), arrays[:4], grad)[0]


def _growing_regions(operator: str, count: int, device: str | None) -> Call:
    forward, shape = operator == "roi_align", SHAPE
    source = np.resize(values(*shape), shape if forward else (count, shape[1], 7, 7))
    arrays = placed(device, source, regions("scattered", count))
    return functools.partial(getattr(samebits, operator), *arrays, 7 if forward else shape, SCALE, 2, True)
