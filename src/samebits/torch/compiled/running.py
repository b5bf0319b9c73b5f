"""Runs a program: step by step when a size is new, and from a recording once it comes again.

All that is kept was made from the weights. Every call checks their addresses and a checksum of their bytes,
since a write through `.data`, or to an inference tensor, leaves no other trace.
"""

import threading
from collections import OrderedDict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from samebits.formulas.checksum import WORDS_PER_PART
from samebits.ops.layers.params import span
from samebits.runtime.forking import load
from samebits.thread_limit import get_num_threads
from samebits.torch.compiled.aliases import Stage
from samebits.torch.compiled.program import Program, Values
from samebits.torch.compiled.recording import Recorder, Replay

MAX_SIZES = 32  # of one graph
RUNS_AHEAD_ON = ("cuda",)  # which would idle while the host checked, nearly always to find no change


@dataclass
class _Size:
    constants: Values
    is_new: bool = True
    is_recordable: bool = True
    replay: Replay | None = None


class Started(NamedTuple):
    """The results hold unless the weights have changed."""

    has_changed: Callable[[], bool]
    results: Sequence[Any]


class Workspace:
    """The memory in which all of a model's recordings run, one at a time."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self._recorders: dict[torch.device, Recorder] = {}

    def recorder(self, device: torch.device) -> Recorder:
        if device not in self._recorders:
            module = load(f"samebits.torch.compiled.{device.type}_recording")
            self._recorders[device] = module.Recorder(device)
        return self._recorders[device]

    def wait(self) -> None:
        """For the last replay, on whatever stream, before the constants that it reads are dropped."""
        for recorder in list(self._recorders.values()):
            recorder.wait()

    def free_unused(self) -> None:
        with self.lock:
            for recorder in self._recorders.values():
                if not recorder.replays:
                    recorder.forget()


class Loaded:
    """A program with its weights as they are now."""

    def __init__(self, program: Program, weights: Sequence[Tensor]) -> None:
        self._program, self._weights, self._places = program, weights, _places_of(weights)
        self._checksums = checksums_of(weights, program.device)  # first, so that no change falls between
        as_they_are = map(Tensor.detach, weights)  # a parameter can be given other memory
        self._constants = program.of_weights.extend(
            dict(zip(program.names[Stage.WEIGHTS], as_they_are, strict=True))
        )
        self._sizes: OrderedDict[tuple[Any, ...], _Size] = OrderedDict()
        self._listing = threading.RLock()
        self.runs_ahead = program.is_pure and program.device.type in RUNS_AHEAD_ON
        self.may_start_early = self.runs_ahead and program.takes_any_values
        _finish(program.device)

    def is_for(self, weights: Sequence[Tensor] | None = None) -> bool:
        """Without any, whether its own are still where they were."""
        return _places_of(self._weights if weights is None else weights) == self._places

    def start_comparing(self) -> Callable[[], bool]:
        return self._checksums.start_comparing() if self._checksums else bool

    def start(self, inputs: Sequence[Tensor], sizes: Sequence[Any], workspace: Workspace) -> Started:
        return Started(self.start_comparing(), self.run(inputs, sizes, workspace))

    def start_if_recorded(
        self, inputs: Sequence[Tensor], sizes: Sequence[Any], workspace: Workspace
    ) -> Started | None:
        size = self._known_size(self._key(inputs, sizes))
        if not (size and size.replay and self.is_for()):
            return None
        with workspace.lock:
            return Started(self.start_comparing(), size.replay(inputs)) if size.replay.is_valid else None

    def run(self, inputs: Sequence[Tensor], sizes: Sequence[Any], workspace: Workspace) -> Sequence[Any]:
        program = self._program
        size = self._size(inputs, sizes, workspace)
        was_new, size.is_new = size.is_new, False
        is_due, is_cuda = size.is_recordable and not was_new, program.device.type == "cuda"
        # A second thread does not wait for a CPU's workspace, since it may have cores of its own.
        if not (program.can_replay and (is_cuda or (is_due and not workspace.lock.locked()))):
            return program.run_steps(size.constants, inputs)
        with workspace.lock:
            if size.replay and size.replay.is_valid:
                return size.replay(inputs)
            recorder = workspace.recorder(program.device)
            if not is_due:
                return recorder.run_steps(program, size.constants, inputs)
            results, size.replay = recorder.record(program, size.constants, inputs)
            size.is_recordable = size.replay is not None
            return results

    def _key(self, inputs: Sequence[Tensor], sizes: Sequence[Any]) -> tuple[Any, ...]:
        threads = self._program.device.type == "cuda" or get_num_threads()
        return threads, *sizes, *[(x.shape, x.stride()) for x in inputs]

    def _known_size(self, key: tuple[Any, ...]) -> _Size | None:
        with self._listing:
            if key in self._sizes:
                self._sizes.move_to_end(key)
            return self._sizes.get(key)

    def _size(self, inputs: Sequence[Tensor], sizes: Sequence[Any], workspace: Workspace) -> _Size:
        program, key = self._program, self._key(inputs, sizes)
        with self._listing:
            if size := self._known_size(key):
                return size
            given = dict(zip(program.names[Stage.SIZES], sizes, strict=True))
            self._sizes[key] = size = _Size(program.of_sizes.extend(self._constants | given))
            _finish(program.device)
            if len(self._sizes) > MAX_SIZES:
                workspace.wait()
                self._sizes.popitem(last=False)
            return size


def run(
    program: Program,
    loaded: dict[Program, Loaded],
    workspace: Workspace,
    arguments: Sequence[Any],
    claim: Callable[[Loaded | None, Sequence[Tensor], Sequence[Any]], Started | None],
) -> Any:
    """`claim` gives the run that began before the guards were checked, if that is the one due."""
    weights, sizes, inputs = (program.pick[stage](arguments) for stage in Stage)
    started = claim(known := loaded.get(program), inputs, sizes)
    if known and known.is_for(weights):
        if known.runs_ahead:
            started = started or known.start(inputs, sizes, workspace)
            if not started.has_changed():
                return started.results
        elif not known.start_comparing()():
            return known.run(inputs, sizes, workspace)
    workspace.wait()
    if known:  # the module's other graphs have the same old weights
        loaded.clear()
    del known, started
    drop_moved(loaded)
    workspace.free_unused()
    loaded[program] = fresh = Loaded(program, weights)
    return fresh.run(inputs, sizes, workspace)


def drop_moved(loaded: dict[Program, Loaded]) -> None:
    for program, each in list(loaded.items()):
        if not each.is_for():
            loaded.pop(program, None)


def _places_of(weights: Sequence[Tensor]) -> list[int]:
    return list(map(Tensor.data_ptr, weights))


def checksums_of(weights: Sequence[Tensor], device: torch.device) -> Any:
    """Of the whole words that they lie in."""
    parts = []
    for weight in filter(Tensor.numel, weights):
        end = weight.data_ptr() + (span(weight.shape, weight.stride()) + 1) * weight.itemsize
        starts = range(weight.data_ptr() & -4, end, 4 * WORDS_PER_PART)
        parts += [(start, min(-(-(end - start) // 4), WORDS_PER_PART)) for start in starts]
    if not parts:
        return None
    checksums = load(f"samebits.runtime.{device.type}.checksums").Checksums
    return checksums(parts, device) if device.type == "cuda" else checksums(parts)


def _finish(device: torch.device) -> None:
    """Another thread's stream may read what is made here."""
    if device.type == "cuda":
        torch.cuda.current_stream(device).synchronize()
