"""Records a program on the CPU: its jobs as series, and its other steps as calls, all on planned buffers."""

import ctypes
import functools
import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.fx import Interpreter, Node
from torch.utils._pytree import tree_map_only

from samebits.core.host_memory import OFFER, as_tensor, new_for_tensor
from samebits.runtime.cpu import team
from samebits.torch.compiled import recording, steps
from samebits.torch.compiled.nodes import tensors_of
from samebits.torch.compiled.program import Program, Values
from samebits.torch.compiled.recording import Replay, borrowed_storage, storage_address, viewing
from samebits.torch.mode.threads import with_pytorch_alone

ALIGNMENT = 64
MAX_BYTES_IN_SERIES = 2**25  # that its jobs read and write. Only between series does Python notice Ctrl-C
# That a call reads and writes. For fewer, PyTorch's threads cost more than they save.
MAX_VALUES_ALONE = 2**22


@dataclass(eq=False)
class _Buffer:
    size: int
    first: int  # the steps that use it
    last: int
    offset: int = 0


@dataclass(eq=False)
class _Slot:
    """A tensor in a buffer. `like` is on the meta device."""

    buffer: _Buffer
    like: Tensor


class _Listener(Interpreter):
    """Runs the program once, and notes each step with its tensors as slots."""

    def __init__(self, program: Program) -> None:
        super().__init__(program.of_inputs.module)
        self.extra_traceback = False
        self.buffers: list[_Buffer] = []
        self.steps: list[tuple[Any, Any]] = []
        self._by_address: dict[int, _Buffer] = {}

    def allocated(self, tensor: Tensor) -> None:
        storage, step = tensor.untyped_storage(), len(self.steps)
        if storage.nbytes():
            self.buffers.append(buffer := _Buffer(-(-storage.nbytes() // ALIGNMENT) * ALIGNMENT, step, step))
            self._by_address[storage.data_ptr()] = buffer

    def ran(self, job: team.Job, tensors: Sequence[Tensor | None]) -> None:
        self.steps.append((job, self.slots(tensors)))

    def slots(self, values: Any) -> Any:
        return tree_map_only(Tensor, self._slot, values)

    def _slot(self, tensor: Tensor) -> _Slot | Tensor:
        if (buffer := self._by_address.get(storage_address(tensor))) is None:
            return tensor
        buffer.last = len(self.steps)
        return _Slot(buffer, viewing(torch.UntypedStorage(buffer.size, device="meta"), tensor))

    def run_node(self, node: Node) -> Any:
        if not node.op.startswith("call") or steps.is_step(node.target):
            return super().run_node(node)
        given, result = self.fetch_args_kwargs_from_env(node), super().run_node(node)
        known = set(map(storage_address, tensors_of(given)))
        made = [storage_address(each) not in known for each in tensors_of(result)]
        if any(made) or node.meta["has_effect"]:  # a view or a size stays as it is
            fresh = list(itertools.compress(tensors_of(result), made))
            for each in {storage_address(each): each for each in fresh}.values():
                self.allocated(each)
            function = getattr(Tensor, node.target) if isinstance(node.target, str) else node.target
            if sum(map(Tensor.numel, tensors_of((given, fresh)))) <= MAX_VALUES_ALONE:
                function = functools.partial(with_pytorch_alone, function)
            self.steps.append((functools.partial(_call, function, made), self.slots((*given, fresh))))
        return result


def _call(
    function: Callable[..., Any], made: list[bool], args: Any, kwargs: Any, targets: list[Tensor]
) -> None:
    OFFER.storage = targets[0].untyped_storage() if len(targets) == 1 else None
    try:
        result = function(*args, **kwargs)
    finally:
        OFFER.storage = None
    found = [result] if isinstance(result, Tensor) else tensors_of(result)
    for target, source in zip(targets, itertools.compress(found, made), strict=True):
        if (size := target.untyped_storage().nbytes()) and storage_address(source) != storage_address(target):
            # By storage, which keeps any strides. PyTorch's copy would wake its threads.
            ctypes.memmove(
                storage_address(target), storage_address(source), min(size, source.untyped_storage().nbytes())
            )


class Recorder(recording.Recorder):
    _arena = torch.empty(0, dtype=torch.uint8)

    def record(
        self, program: Program, constants: Values, inputs: Sequence[Tensor]
    ) -> tuple[Sequence[Any], Replay]:
        listener, inputs = _Listener(program), [each.clone() for each in inputs]
        for each in inputs:
            listener.allocated(each)
        given = listener.slots(inputs)
        steps.THREAD.listener = listener
        try:
            results = listener.run(*program.arguments(constants, inputs))
        finally:
            steps.THREAD.listener = None
        returned = listener.slots(list(results))
        if (size := _place(listener.buffers)) > len(self._arena):
            self.forget()
            self._arena = as_tensor(new_for_tensor((size,), np.uint8))
        placed = functools.partial(tree_map_only, _Slot, self._tensor_at)
        calls = _in_series([(step, placed(arguments)) for step, arguments in listener.steps])
        replay = Replay(placed(given), functools.partial(_run, calls, constants), placed(returned))
        self.replays.add(replay)
        return results, replay

    def forget(self) -> None:
        super().forget()
        self._arena = Recorder._arena

    def _tensor_at(self, slot: _Slot) -> Tensor:
        address = self._arena.data_ptr() + slot.buffer.offset
        return viewing(borrowed_storage(address, slot.buffer.size, self.device), slot.like)


def _place(buffers: list[_Buffer]) -> int:
    """The largest first, each in the lowest gap that is free for its whole life. Returns the bytes in all."""
    placed: list[_Buffer] = []
    for buffer in sorted(buffers, key=lambda each: -each.size):
        beside = [each for each in placed if each.first <= buffer.last and buffer.first <= each.last]
        for other in sorted(beside, key=lambda each: each.offset):
            if buffer.offset + buffer.size <= other.offset:
                break
            buffer.offset = max(buffer.offset, other.offset + other.size)
        placed.append(buffer)
    return max((each.offset + each.size for each in placed), default=0)


def _in_series(listed: list[tuple[Any, Any]]) -> list[Callable[[], None]]:
    calls: list[Callable[[], None]] = []
    for are_jobs, run in itertools.groupby(listed, lambda step: isinstance(step[0], team.Job)):
        if are_jobs:
            calls += map(team.Series, _in_short_runs(run))
        else:
            calls += [functools.partial(call, *arguments) for call, arguments in run]
    return calls


def _in_short_runs(jobs: Iterable[tuple[Any, Any]]) -> list[list[tuple[team.Job, list[int]]]]:
    runs: list[list[tuple[team.Job, list[int]]]] = []
    size = MAX_BYTES_IN_SERIES
    for job, tensors in jobs:
        if size >= MAX_BYTES_IN_SERIES:
            runs, size = [*runs, []], 0
        runs[-1].append((job, steps.addresses_of(tensors)))
        size += sum(each.nbytes for each in tensors_of(tensors))
    return runs


def _run(calls: list[Callable[[], None]], _: Values) -> None:
    """A series has only the addresses of the constants, so they are held here."""
    for call in calls:
        call()
