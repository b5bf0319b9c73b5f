"""Copies large arrays between 16-bit floats and float32, in lanes and on all threads."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from samebits.runtime.cpu import short_floats, team
from samebits.runtime.cpu.memory import read, size_of, write, zeros

LANES = 16
VALUES_PER_TASK = 2**15

_BITS, _FLOAT = np.uint16(0), np.float32(0)


def convert(source: np.ndarray, target: np.ndarray) -> bool:
    """Whether it could. One is float32, and the other float16, or else int16 for the bits of bfloat16."""
    kinds = source.dtype.char + target.dtype.char
    if "e" in kinds and not short_floats.HAS_FLOAT16:
        return False
    threads = team.threads_for(source.size, VALUES_PER_TASK)
    job = _job(kinds, source.shape, source.strides, target.strides, threads)
    if job:
        job(source, target)
    return job is not None


@functools.lru_cache(maxsize=256)
def _job(
    kinds: str, shape: tuple[int, ...], read_by: tuple[int, ...], written_by: tuple[int, ...], threads: int
) -> team.Job | None:
    """It takes up to two axes of runs that are dense in both arrays."""
    axes = [(1, *(np.dtype(kind).itemsize for kind in kinds))]
    for size, *strides in sorted(zip(shape, read_by, written_by, strict=True), key=lambda axis: axis[2]):
        if strides == [axes[-1][0] * stride for stride in axes[-1][1:]]:
            axes[-1] = (axes[-1][0] * size, *axes[-1][1:])
        elif size > 1:
            axes.append((size, *strides))
    if len(axes) > 3 or axes[0][0] < LANES:
        return None
    (length, *_), rows, sheets = (*axes, (1, 0, 0), (1, 0, 0))[:3]
    parts, together = -(-length // VALUES_PER_TASK), max(VALUES_PER_TASK // length, 1)
    plan = length, rows, sheets, parts, together
    return _converting(kinds)(plan, parts * -(-rows[0] * sheets[0] // together), threads)


@functools.cache
def _converting(kinds: str) -> Callable[[Any, int, int], team.Job]:
    like = _FLOAT if kinds[0] == "f" else _BITS
    converted = {
        "ef": short_floats.from_float16,
        "fe": short_floats.to_float16,
        "hf": short_floats.from_bfloat16,
        "fh": short_floats.to_bfloat16,
    }[kinds]

    def convert_runs(plan: Any, arrays: Any, index: int, _: int) -> None:
        (length, rows, sheets, parts, together), blank = plan, zeros(like, LANES)
        group, part = divmod(index, parts)
        start, stop = length * part // parts, length * (part + 1) // parts
        for run in range(group * together, min((group + 1) * together, rows[0] * sheets[0])):
            sheet, row = divmod(run, rows[0])
            source = arrays[0] + sheet * sheets[1] + row * rows[1]
            target = arrays[1] + sheet * sheets[2] + row * rows[2]
            for first in range(start, stop, LANES):
                at = min(first, stop - LANES)  # the last lanes overlap the ones before
                values = converted(read(blank, source + at * size_of(blank)))
                write(target + at * size_of(values), values)

    return team.shared(convert_runs)
