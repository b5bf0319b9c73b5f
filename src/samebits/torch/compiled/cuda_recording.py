"""Records a program as a CUDA graph. A model's graphs share one pool of memory, and own none of it."""

import contextlib
import functools
import operator
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from samebits.torch.compiled import recording
from samebits.torch.compiled.aliases import Stage
from samebits.torch.compiled.cuda_pool import Pool
from samebits.torch.compiled.cuda_streams import MAX_SMALL_BYTES, Measuring, Spreading
from samebits.torch.compiled.nodes import tensors_of
from samebits.torch.compiled.program import Program, Values
from samebits.torch.compiled.recording import Replay, borrowed_storage, viewing
from samebits.torch.mode import dispatch

ROOM = 1.125  # times the peak, for the gaps between tensors and for what a step needs within

_WAITING_TAGS = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape, torch.Tag.cudagraph_unsafe}


class _Rehearsal(TorchDispatchMode):
    """Finds a step that waits for the GPU or reads the host's memory. No failed capture can be undone."""

    waits = False

    def __torch_dispatch__(self, operation: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        was_on, name = dispatch.is_intercepting(), operation.overloadpacket.__name__
        try:
            dispatch.intercept(False)  # PyTorch has turned it on again, though this step has been through it
            result = operation(*args, **kwargs or {})
        finally:
            dispatch.intercept(was_on)
        tensors = tensors_of((args, kwargs, result))
        if any(each.is_cuda for each in tensors):
            if name.lstrip("_").startswith(("index_put", "unsafe_index")) or name == "index":
                self.waits |= any(each.dtype in (torch.bool, torch.uint8) for each in tensors_of(args[1]))
            else:
                self.waits |= name == "lift_fresh" or not _WAITING_TAGS.isdisjoint(operation.tags)
            self.waits |= any(each.is_cpu and (each.ndim or "copy" in name) for each in tensors)
        return result


class _Replay(Replay):
    pool: Pool

    def __call__(self, inputs: Sequence[Tensor]) -> list[Any]:
        try:
            dispatch.intercept(False)  # it only copies
            with self.pool.taking_turn():
                return super().__call__(inputs)
        finally:
            dispatch.intercept(True)

    def drop(self) -> None:
        super().drop()
        vars(self).pop("pool", None)


class Recorder(recording.Recorder):
    def __init__(self, device: torch.device) -> None:
        super().__init__(device)
        self._pool: Pool | None = None
        self._largest: weakref.WeakKeyDictionary[Program, tuple[Any, ...]] = weakref.WeakKeyDictionary()
        self._peak = 0  # the bytes that a program holds at once
        self._widest = MAX_SMALL_BYTES  # those of a step's result

    def run_steps(self, program: Program, constants: Values, inputs: Sequence[Tensor]) -> Sequence[Any]:
        """Measuring is slower, so it is for sizes that pass all earlier ones in some way."""
        sizes = sum(each.nbytes for each in inputs), *(constants[name] for name in program.names[Stage.SIZES])
        if (known := self._largest.get(program)) and all(map(operator.le, sizes, known)):
            return self._in_pool(lambda: program.run_steps(constants, inputs))
        measuring = Measuring(program.of_inputs.module)
        results = self._in_pool(lambda: measuring.run(*program.arguments(constants, inputs)))
        self._make_room(measuring, inputs)
        self._largest[program] = tuple(map(max, sizes, known or sizes))
        return results

    def record(
        self, program: Program, constants: Values, inputs: Sequence[Tensor]
    ) -> tuple[Sequence[Any], Replay | None]:
        measuring, rehearsal = Measuring(program.of_inputs.module), _Rehearsal()  # type: ignore[no-untyped-call]

        def rehearse() -> Any:
            # On copies, laid out as the graph's will be, so that each kernel is loaded before the capture.
            with rehearsal:
                return measuring.run(*program.arguments(constants, [each.clone() for each in inputs]))

        results = self._in_pool(rehearse)
        # With another allocator, a graph's inputs and results would not outlive it.
        if rehearsal.waits or torch.cuda.get_allocator_backend() != "native":
            return results, None
        self._make_room(measuring, inputs)
        self._pool = pool = self._pool or Pool(self.device, int(self._peak * ROOM))
        # PyTorch reserves 22 MB for each stream, which a small model should not pay three times.
        streams = pool.streams[: 1 + self._widest // MAX_SMALL_BYTES]

        def spread(cut: Callable[[], None]) -> tuple[list[Tensor], Sequence[Any]]:
            given = [torch.empty_like(each) for each in inputs]
            return given, Spreading(measuring, streams, cut).run(*program.arguments(constants, given))

        graphs, (given, returned) = pool.capture(spread, len(streams))
        replay = _Replay(_unowned(given), functools.partial(_run, graphs, constants), _unowned(returned))
        replay.pool = pool
        self.replays.add(replay)
        return results, replay

    def _in_pool(self, steps: Callable[[], Sequence[Any]]) -> Sequence[Any]:
        """Outside it, PyTorch would reserve their memory a second time."""
        if pool := self._pool:
            is_reusable = False
            try:
                with contextlib.suppress(torch.OutOfMemoryError):  # only outside can PyTorch trim its cache
                    results = pool.lend_to(steps)
                    is_reusable = pool.is_empty()  # or a replay would overwrite what a step has kept
                    return results
            finally:
                if not is_reusable:
                    self.forget()
        return steps()

    def _make_room(self, measured: Measuring, inputs: Sequence[Tensor]) -> None:
        """Each size that outgrows the pool would add blocks of its own, so all start anew."""
        peak = measured.peak + sum(each.nbytes for each in inputs)
        if self._pool and peak > self._pool.size:
            self.forget()
        self._peak, self._widest = max(self._peak, peak), max([self._widest, *measured.made.values()])

    def wait(self) -> None:
        if pool := self._pool:
            pool.last_used.synchronize()

    def forget(self) -> None:
        super().forget()
        if pool := self._pool:
            self._pool, self._peak = None, 0
            self._largest.clear()
            pool.close()


def _unowned(values: Sequence[Any]) -> list[Any]:
    """They hold values only while a replay runs, so other graphs may have their memory too."""

    def unowned(tensor: Tensor) -> Tensor:
        storage = tensor.untyped_storage()
        return viewing(borrowed_storage(storage.data_ptr(), storage.nbytes(), tensor.device), tensor)

    return [unowned(each) if isinstance(each, Tensor) else each for each in values]


def _run(graphs: list[torch.cuda.CUDAGraph], _: Values) -> None:
    """A graph has only the addresses of the constants, so they are held here."""
    for graph in graphs:
        graph.replay()
