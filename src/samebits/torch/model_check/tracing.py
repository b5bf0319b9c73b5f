"""Finds the first operation that two runs give the same input, and that returns something else.

The first run leaves only checksums, so that a trace of any length fits in memory.
"""

import itertools
import zlib
from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from samebits.check.arrays import hold
from samebits.check.model_findings import Culprit, gap_between
from samebits.core.arrays import unlisted
from samebits.torch.mode import refusals
from samebits.torch.mode.kernels import Arguments, Run, Watcher
from samebits.torch.mode.rules.casts import INTEGERS, REAL
from samebits.torch.model_check.runs import Runner, Way

_COPIES = "aten._to_copy", "aten.copy_"
_TORCH = Path(torch.__file__).parent
_TRIES = 3  # a race may not show again at once

Counts = tuple[int, int]


class _Site(NamedTuple):
    operation: str
    module: str | None
    stack: tuple[tuple[str, int], ...]  # files and lines, from the innermost outwards
    occurrence: int = 0

    @property
    def source(self) -> str | None:
        own = (
            f"{Path(file).name}:{line}" for file, line in self.stack if not Path(file).is_relative_to(_TORCH)
        )
        return next(own, None)


class _Mark(NamedTuple):
    shape: torch.Size
    checksum: int


Step = Callable[[_Site, list[Tensor]], Callable[[list[Tensor]], object]]
"""Takes an operation's inputs, and returns what takes its outputs."""


def first_difference(runner: Runner, small: Way, large: Way) -> Culprit | None:
    """The images of `small` are the first of `large`."""
    counts = len(small.images or range(runner.count)), len(large.images or range(runner.count))
    marks: dict[Hashable, tuple[list[_Mark], list[_Mark]]] = {}

    def record(site: _Site, inputs: list[Tensor]) -> Callable[[list[Tensor]], object]:
        marked = list(map(_mark, inputs))
        return lambda outputs: marks.setdefault(site, (marked, list(map(_mark, outputs))))

    runner.result(small, _watcher(record))
    for _ in range(_TRIES if small == large else 1):
        search = _Search(marks, counts)
        runner.result(large, _watcher(search.step))
        if search.culprit is not None:
            return _measured(runner, small, *search.culprit, counts)
        if search.victim is not None:
            return search.victim
    return None


class _Search:
    def __init__(self, marks: dict[Hashable, tuple[list[_Mark], list[_Mark]]], counts: Counts) -> None:
        self._marks, self._counts = marks, counts
        self.culprit: tuple[_Site, int, Tensor] | None = None  # also the place of its output, and that
        self.victim: Culprit | None = None  # the first whose input differs, should no operation be to blame

    def step(self, site: _Site, inputs: list[Tensor]) -> Callable[[list[Tensor]], object]:
        if self.culprit is not None or site not in self._marks:
            return len
        before, after = self._marks[site]
        if (place := self._first_unlike(inputs, before)) is not None:
            shapes = list(before[place].shape), list(inputs[place].shape)
            fits = any(True for _ in _shares(inputs[place], before[place].shape, self._counts))
            evidence = {} if fits else {"shapes": shapes}
            self.victim = self.victim or Culprit(*_named(site), "input" if fits else "shape", evidence)
            return len

        def compare(outputs: list[Tensor]) -> None:
            if (place := self._first_unlike(outputs, after)) is not None:
                self.culprit = site, place, outputs[place].to("cpu", copy=True)

        return compare

    def _first_unlike(self, tensors: list[Tensor], marks: list[_Mark]) -> int | None:
        for place, (tensor, mark) in enumerate(zip(tensors, marks, strict=False)):
            if mark not in map(_mark, _shares(tensor, mark.shape, self._counts)):
                return place
        return None


def _measured(runner: Runner, small: Way, site: _Site, place: int, found: Tensor, counts: Counts) -> Culprit:
    kept: list[Tensor] = []

    def keep(each: _Site, _: list[Tensor]) -> Callable[[list[Tensor]], object]:
        return (lambda outputs: kept.append(outputs[place].to("cpu", copy=True))) if each == site else len

    for _ in range(_TRIES):
        runner.result(small, _watcher(keep))
        if kept:
            expected = kept.pop()
            gaps = [
                gap_between(hold("", expected), hold("", each))
                for each in _shares(found, expected.shape, counts)
            ]
            if not gaps:
                return Culprit(*_named(site), "output", {"shapes": (list(expected.shape), list(found.shape))})
            if (gap := min(gaps, key=lambda each: each["largest_gap"]))["differing"]:
                return Culprit(*_named(site), "output", gap)
    return Culprit(*_named(site), "output", {})


def _named(site: _Site) -> tuple[str, str | None, str | None]:
    return site.operation, site.module, site.source


def _watcher(step: Step) -> Watcher:
    seen: Counter[_Site] = Counter()

    def watch(name: str, run: Run, args: Arguments, kwargs: dict[str, Any]) -> Any:
        inputs = _tensors([*args, *(value for key, value in kwargs.items() if key != "out")])
        if name in _COPIES:
            # Only a cast to integers can differ, and a target's old values are no input.
            target = kwargs.get("dtype") if name == _COPIES[0] else args[0].dtype
            inputs = inputs[-1:]
            if target not in INTEGERS or not inputs or not inputs[0].is_floating_point():
                return run(args, kwargs)
        site = _Site(name, refusals.calling_module(), _stack())
        seen[site] += 1
        finish = step(site._replace(occurrence=seen[site]), inputs)
        result = run(args, kwargs)
        finish(_tensors([result]))
        return result

    return watch


def _stack() -> tuple[tuple[str, int], ...]:
    frames = itertools.takewhile(lambda frame: frame.f_code is not Runner.call.__code__, refusals.callers())
    return tuple((each.f_code.co_filename, each.f_lineno) for each in frames if not refusals.is_ours(each))


def _tensors(values: list[Any]) -> list[Tensor]:
    return [
        each
        for each in unlisted(values)
        if isinstance(each, Tensor)
        and each.dtype in REAL
        and each.layout is torch.strided
        and not (each.is_meta or each.is_nested)
    ]


def _mark(tensor: Tensor) -> _Mark:
    values = tensor.detach().resolve_neg()
    if values.is_floating_point():
        values = values.masked_fill(values.isnan(), torch.nan)  # a NaN's bits are outside the promise
    line = values.contiguous().cpu().flatten().view(torch.uint8) if values.numel() else torch.empty(0)
    return _Mark(tensor.shape, zlib.crc32(line.numpy().data))


def _shares(tensor: Tensor, shape: torch.Size, counts: Counts) -> Iterator[Tensor]:
    """Each part of a larger batch's tensor that could be the first images', and has their shape."""
    if tensor.shape == shape:
        yield tensor
    elif counts[0] != counts[1] and tensor.ndim == len(shape):
        axis, *others = [axis for axis, size in enumerate(shape) if size != tensor.size(axis)]
        size, whole = shape[axis], tensor.size(axis)
        in_step = size * counts[1] == whole * counts[0]
        if not others and size < whole and (in_step or axis == 0):  # rows may be each image's regions in turn
            yield tensor.narrow(axis, 0, size)
        if not others and in_step and whole % counts[1] == 0:  # as for a sequence that comes before the batch
            yield tensor.unflatten(axis, (-1, counts[1])).narrow(axis + 1, 0, counts[0]).reshape(shape)
