"""The rows for `reduce`."""

import functools
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch

import samebits
from benchmarks.case import Call, Case, Goals, Growth, placed
from samebits.core.generator import Generator

_PEERS = {"cpu": "OpenCV", "cuda": "torch.sum"}
_FRAME = 2160, 3840
_CPU_GOALS: Goals = {"cpu": (0.7, 1.2)}


def cases(_workloads: Path | None) -> Iterator[Case | Growth]:
    for dim in (0, 1):
        yield _case("float32", (16_384, 16_384), dim, {"cuda": (0.9, 1)})._replace(devices=("cuda",))
    for dtype, shape, goals in (
        ("float32", _FRAME, {**_CPU_GOALS, "cuda": (0.6, 1)}),
        ("uint8", _FRAME, {**_CPU_GOALS, "cuda": (1.5, 2.5)}),
        ("float64", _FRAME, {}),
        ("float32", (720, 1280), {}),
        ("uint8", (720, 1280), {}),
        ("float32", (721, 1283), {}),
        ("uint8", (721, 1343), {}),
        ("float16", _FRAME, {}),
        ("float32", (*_FRAME, 3), {}),
        ("uint8", (*_FRAME, 3), {}),
        ("float32", (2_000_000, 4), {}),
        ("float32", (4, 2_000_000), {}),
    ):
        yield from (_case(dtype, shape, dim, goals) for dim in (0, 1))
    yield from (_case("float32", _FRAME, dim, {}, exact_stage=True) for dim in (0, 1))
    yield Growth("reduce", "uint8 values, dim 1", (4640 * 46_400, 46_400**2), _growing_values)


@functools.lru_cache(maxsize=1)
def _matrix(dtype: str, shape: tuple[int, ...], midpoints_along: int | None) -> np.ndarray:
    draw = Generator(5)
    if midpoints_along is not None:
        rows = draw.midpoint_rows(shape[1 - midpoints_along], shape[midpoints_along], dtype)
        return rows if midpoints_along else rows.T.copy()
    random = np.random.default_rng(5)
    return (
        random.integers(256, size=shape, dtype=dtype)
        if dtype == "uint8"
        else random.standard_normal(shape, np.promote_types(dtype, "f4")).astype(dtype, copy=False)
    )


def _case(dtype: str, shape: tuple[int, ...], dim: int, goals: Goals, exact_stage: bool = False) -> Case:
    def prepare(library: str, device: str | None) -> Call:
        array = _matrix(dtype, shape, dim if exact_stage else None)
        if library == "OpenCV":
            import cv2

            return lambda: cv2.reduce(
                array, dim, cv2.REDUCE_SUM, dtype=cv2.CV_32S if dtype == "uint8" else -1
            )
        (src,) = placed(device, array)
        if library == "copy":
            return functools.partial(torch.empty_like(src).copy_, src)
        if library == "torch.sum":
            return lambda: torch.sum(src, dim, keepdim=True)
        return lambda: samebits.reduce(src, dim)

    return Case(
        "reduce",
        f"{dtype}, dim {dim}{', all in the exact stage' * exact_stage}",
        list(shape),
        prepare,
        goals,
        equals_torchvision=False,
        other_cpu_peers=lambda: {"torch.sum": prepare("torch.sum", "cpu")},
        differences=lambda result, expected: int(np.count_nonzero(result != expected)),
        peers={**_PEERS, "cpu": "torch.sum"} if dtype == "float16" else _PEERS,  # OpenCV refuses those
        beside_a_copy=True,
    )


def _growing_values(size: int, device: str | None) -> Call:
    matrix = np.tile(Generator(6).numbers("u1", 40, 46_400), (size // (40 * 46_400), 1))
    return functools.partial(samebits.reduce, *placed(device, matrix), 1)
