"""Starts a GPU on the recording that a call will most likely need, while Dynamo checks that it does.

Dynamo's guards on every module, hook and weight take milliseconds. They still decide: if they pick another
graph, or other inputs, the early results are dropped.
"""

import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from samebits.torch.compiled.running import Loaded, Started, Workspace

MAX_HABITS = 256  # of one module

_PLAIN = frozenset({bool, int, float, str})


class _Habit(NamedTuple):
    """What calls with some signature came to. It keeps no tensor alive."""

    loaded: weakref.ref[Loaded]
    sizes: Sequence[Any]
    sources: list[int | weakref.ref[Tensor]]  # of each input: its place among the arguments, or itself
    has_recurred: bool = False

    def inputs(self, leaves: Sequence[Any]) -> list[Any]:
        return [leaves[each] if isinstance(each, int) else each() for each in self.sources]


Habits = dict[tuple[Any, ...], _Habit]


class HeadStart:
    """Of one call."""

    def __init__(self, habits: Habits, args: Any, kwargs: dict[str, Any], workspace: Workspace) -> None:
        self._habits, self._leaves = habits, tree_leaves((args, kwargs))
        self._signature = torch.is_inference_mode_enabled(), *kwargs, *map(_kind_of, self._leaves)
        self._habit, self._started = habits.get(self._signature), None
        if self._habit and self._habit.has_recurred and (loaded := self._habit.loaded()):
            inputs = self._habit.inputs(self._leaves)
            if all(each is not None for each in inputs):
                self._started = loaded.start_if_recorded(inputs, self._habit.sizes, workspace)

    def claim(self, loaded: Loaded | None, inputs: Sequence[Tensor], sizes: Sequence[Any]) -> Started | None:
        """Takes what the guards chose. Returns the early run, if it was just that."""
        started, self._started, habit = self._started, None, self._habit
        if loaded is None or not loaded.may_start_early:
            self._habits.pop(self._signature, None)
            return None
        is_as_before = (
            habit is not None
            and habit.loaded() is loaded
            and habit.sizes == sizes
            and [*map(id, habit.inputs(self._leaves))] == [*map(id, inputs)]
        )
        if is_as_before and started:
            return started
        if len(self._habits) >= MAX_HABITS:
            self._habits.clear()
        places = {id(each): place for place, each in enumerate(self._leaves)}
        sources = [places[id(each)] if id(each) in places else weakref.ref(each) for each in inputs]
        self._habits[self._signature] = _Habit(weakref.ref(loaded), sizes, sources, is_as_before)
        return None


def _kind_of(value: Any) -> Any:
    if type(value) is Tensor and value.layout is torch.strided and not value.is_nested:
        return value.shape, value.dtype, value.device
    return value if type(value) in _PLAIN else type(value)
