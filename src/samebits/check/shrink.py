"""Cuts rows out of a failing input for as long as it still fails in the same way."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from samebits.check.arrays import Held
from samebits.check.calls import Call
from samebits.check.causes import contract_result
from samebits.check.trial import Finding

Axes = dict[str, int]  # an axis of each of some arrays, which count the same things
_FIELDS = 8  # a last axis no longer than this holds such as coordinates, which no function can do without


class Shrunk(NamedTuple):
    call: Call
    finding: Finding
    minimal: bool  # no single row can go. If not, time ran out


def shrink(call: Call, finding: Finding, test: Callable[[Call], Finding | None], seconds: float) -> Shrunk:
    deadline = time.monotonic() + seconds
    groups = list(_groups(call))
    known = contract_result(call) is not None

    def attempt(axes: Axes, rows: np.ndarray) -> bool:
        nonlocal call, finding
        smaller = _taken(call, axes, rows)
        if not (contract_result(smaller) is not None if known else _indices_hold(call, axes, len(rows))):
            return False
        if (found := test(smaller)) is not None:
            call, finding = smaller, found
        return found is not None

    suspects = np.unique(np.array(finding.evidence.get("rows", []), np.int64))
    if groups and 0 < suspects.size < _length(call, groups[0]) and suspects[-1] < _length(call, groups[0]):
        attempt(groups[0], suspects)
    settled = 0  # groups in a row from which nothing more could go
    while settled < len(groups):
        axes, settled = groups[0], settled + 1
        groups = [*groups[1:], axes]
        size = _length(call, axes) // 2
        while size:
            start = 0
            while start < (length := _length(call, axes)) and length > min(size, length - start):
                if time.monotonic() > deadline:
                    return Shrunk(call, finding, False)
                if attempt(axes, np.r_[:start, start + size : length]):
                    settled = 0
                else:
                    start += size
            size //= 2
    return Shrunk(call, finding, True)


def _groups(call: Call) -> Iterator[Axes]:
    arrays = call.arrays
    if call.operator is None:
        by_length: defaultdict[int, Axes] = defaultdict(dict)
        for name, held in arrays.items():
            shape = held.values.shape
            for axis, length in enumerate(shape):
                if 0 < axis == len(shape) - 1 and length <= _FIELDS:
                    continue
                if len(arrays) == 1:
                    yield {name: axis}
                else:
                    by_length[length].setdefault(name, axis)
        yield from by_length.values()
        return
    for group in call.operator.axes:
        found = {name: group[root] for name in arrays if (root := name.split("[")[0]) in group}
        axes = {
            name: axis
            for name, axis in found.items()
            if -arrays[name].values.ndim <= axis < arrays[name].values.ndim
        }
        if list(group) == ["boxes"]:  # each image may have its own list
            yield from ({name: axis} for name, axis in axes.items())
        elif axes:
            yield axes


def _length(call: Call, axes: Axes) -> int:
    arrays = call.arrays
    return min(arrays[name].values.shape[axis] for name, axis in axes.items())


def _taken(call: Call, axes: Axes, rows: np.ndarray) -> Call:
    length = _length(call, axes)

    def take(name: str, held: Held) -> Held:
        if name not in axes:
            return held
        each = held.values.shape[axes[name]] // length  # MXNet's SSD head has four deltas in a row per anchor
        return held.holding(held.values.take((rows[:, None] * each + np.arange(each)).ravel(), axes[name]))

    return call.changed(take)


def _indices_hold(call: Call, axes: Axes, length: int) -> bool:
    """Whether what may be indices into these axes still fit. Unchecked code would read past the end."""
    for name, held in call.arrays.items():
        if held.is_float and not held.has_image_column:
            continue
        indices = held.values[:, 0] if held.is_float else held.values
        if axes.keys() - {name} and length <= int(indices.max(initial=0)) < _length(call, axes):
            return False
    return True
