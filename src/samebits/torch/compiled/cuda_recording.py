"""Records a program as a CUDA graph. A model's graphs share one pool of memory, and own none of it."""

import contextlib
import functools
import gc
import threading
import weakref
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from samebits.runtime.cuda import driver
from samebits.torch.compiled import recording
from samebits.torch.compiled.cuda_streams import MAX_SMALL_BYTES, SIDE_STREAMS, Measuring, Spreading
from samebits.torch.compiled.nodes import tensors_of
from samebits.torch.compiled.program import Program, Values
from samebits.torch.compiled.recording import Replay, borrowed_storage, viewing
from samebits.torch.mode import dispatch

_WAITING_TAGS = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape, torch.Tag.cudagraph_unsafe}
_CAPTURING = threading.Lock()


class _Rehearsal(TorchDispatchMode):
    """Finds a step that waits for the GPU or reads the host's memory. No failed capture can be undone."""

    waits = False

    def __torch_dispatch__(self, operation: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        was_on, name = dispatch.is_intercepting(), operation.overloadpacket.__name__
        dispatch.intercept(False)  # PyTorch has turned it on again, though this step has been through it
        try:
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


@functools.cache
def _streams_of(device: torch.device) -> list[torch.cuda.Stream]:
    """Another thread's work on one of these would be captured too."""
    return [driver.new_stream(device.index) for _ in range(1 + SIDE_STREAMS)]


class _Pool:
    """Takes each graph's turn after the last, on whatever stream that ran."""

    def __init__(self, device: torch.device) -> None:
        self.device, self.handle = device, torch.cuda.graph_pool_handle()
        self.streams = _streams_of(device)
        self.first: torch.cuda.CUDAGraph | None = None  # PyTorch ends a pool with its last graph
        self.largest: weakref.WeakKeyDictionary[Program, int] = weakref.WeakKeyDictionary()
        self.widest = 0  # the bytes of a step's result
        self.last_used = torch.cuda.Event()


class _Replay(Replay):
    pool: _Pool

    def __call__(self, inputs: Sequence[Tensor]) -> list[Any]:
        stream = torch.cuda.current_stream(self.pool.device)
        stream.wait_event(self.pool.last_used)
        try:
            return super().__call__(inputs)
        finally:
            self.pool.last_used.record(stream)

    def drop(self) -> None:
        super().drop()
        del self.pool


class Recorder(recording.Recorder):
    _pool: _Pool | None = None

    def record(
        self, program: Program, constants: Values, inputs: Sequence[Tensor]
    ) -> tuple[Sequence[Any], Replay | None]:
        # On copies, laid out as the graph's will be, so that each kernel is loaded before the capture.
        measuring = Measuring(program.of_inputs.module)
        with _Rehearsal() as rehearsal:  # type: ignore[no-untyped-call]
            results = measuring.run(*program.arguments(constants, [each.clone() for each in inputs]))
        measuring.env.clear()
        if rehearsal.waits:
            return results, None
        pool = self._pool_for(program, sum(each.nbytes for each in inputs))
        # PyTorch reserves 22 MB for each stream, which a small model should not pay three times.
        pool.widest = max(pool.widest, *measuring.made.values(), MAX_SMALL_BYTES)
        streams = pool.streams[: 1 + pool.widest // MAX_SMALL_BYTES]
        with _capturing(pool) as graph:
            given = [torch.empty_like(each) for each in inputs]
            returned = Spreading(measuring, streams).run(*program.arguments(constants, given))
        replay = _Replay(_unowned(given), functools.partial(_run, graph, constants), _unowned(returned))
        replay.pool, pool.first = pool, pool.first or graph
        self.replays.add(replay)
        return results, replay

    def _pool_for(self, program: Program, size: int) -> _Pool:
        """A smaller size fits into the blocks of a larger. A larger would add its own, so all start anew."""
        if self._pool and size > self._pool.largest.get(program, size):
            old = self._pool
            self.forget()
            self._pool = _Pool(self.device)
            self._pool.largest, self._pool.widest = old.largest, old.widest
        self._pool = pool = self._pool or _Pool(self.device)
        if size > pool.largest.get(program, -1):
            pool.largest[program] = size
            torch.cuda.empty_cache()  # the pool cannot take the blocks that steps outside it have left
        return pool

    def wait(self) -> None:
        if pool := self._pool:
            pool.last_used.synchronize()

    def forget(self) -> None:
        super().forget()
        self._pool = None


@contextlib.contextmanager
def _capturing(pool: _Pool) -> Iterator[torch.cuda.CUDAGraph]:
    graph = torch.cuda.CUDAGraph()
    with _CAPTURING, torch.cuda.stream(pool.streams[0]), contextlib.ExitStack() as stack:
        if gc.isenabled():  # it might free another graph, which would spoil the capture
            gc.disable()
            stack.callback(gc.enable)
        graph.capture_begin(pool.handle, "thread_local")
        stack.callback(graph.capture_end)
        yield graph


def _unowned(values: Sequence[Any]) -> list[Any]:
    """They hold values only while a replay runs, so other graphs may have their memory too."""

    def unowned(tensor: Tensor) -> Tensor:
        storage = tensor.untyped_storage()
        return viewing(borrowed_storage(storage.data_ptr(), storage.nbytes(), tensor.device), tensor)

    return [unowned(each) if isinstance(each, Tensor) else each for each in values]


def _run(graph: torch.cuda.CUDAGraph, _: Values) -> None:
    """A graph has only the addresses of the constants, so they are held here."""
    graph.replay()
