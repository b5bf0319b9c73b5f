"""The memory that a model's CUDA graphs share. Between replays it holds nothing, so steps may borrow it."""

import contextlib
import functools
import gc
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import torch

from samebits.core.undoing import Undo, undoing
from samebits.runtime.cuda import driver
from samebits.torch.compiled.cuda_streams import SIDE_STREAMS
from samebits.torch.compiled.recording import Results

T = TypeVar("T")

_USING_STREAMS = threading.Lock()


@functools.cache
def _streams_of(device: torch.device) -> list[torch.cuda.Stream]:
    """Another thread's work on one of these would be captured too."""
    return [driver.new_stream(device.index) for _ in range(1 + SIDE_STREAMS)]


class Pool:
    """It starts as one block, which any smaller size can cut up and leaves whole again."""

    def __init__(self, device: torch.device, size: int) -> None:
        self.device, self.size, self._handle = device, size, torch.cuda.graph_pool_handle()
        self.streams, self.last_used = _streams_of(device), torch.cuda.Event()
        torch.cuda.empty_cache()  # the pool cannot take the blocks that steps outside it have left
        # PyTorch ends a pool with its last graph.
        self._keeper = self.capture(lambda _: torch.zeros(1, device=device), 1)[0]
        self.lend_to(lambda: [torch.empty(size, dtype=torch.uint8, device=device).numel()])

    @contextlib.contextmanager
    def taking_turn(self) -> Iterator[None]:
        """After the last, on whatever stream that ran."""
        stream = torch.cuda.current_stream(self.device)
        stream.wait_event(self.last_used)
        try:
            yield
        finally:
            self.last_used.record(stream)

    def capture(
        self, steps: Callable[[Callable[[], None]], T], streams: int
    ) -> tuple[list[torch.cuda.CUDAGraph], T]:
        """`steps` may use that many of its streams. It is given what ends a graph and begins the next."""
        graphs: list[torch.cuda.CUDAGraph] = []
        own, *others = self.streams[:streams]

        def end() -> None:
            """However far the steps came, their streams must be joined."""
            torch.cuda.set_stream(own)
            if torch.cuda.is_current_stream_capturing():
                with contextlib.suppress(RuntimeError):  # a spoilt capture says so again as it ends
                    for other in others:
                        other.wait_stream(own)  # if it has no step, it is not part of the capture yet
                        own.wait_stream(other)
                graphs[-1].capture_end()

        def begin() -> None:
            end()
            graphs.append(torch.cuda.CUDAGraph())
            graphs[-1].capture_begin(self._handle, "thread_local")

        def captured(undo: Undo) -> T:
            if gc.isenabled():  # it might free another graph, which would spoil the capture
                undo.note(gc.enable)
                gc.disable()
            self._take_own_stream(undo)
            undo.note(end)
            begin()
            return steps(begin)

        with _USING_STREAMS:
            return graphs, undoing(captured)

    def lend_to(self, steps: Callable[[], Sequence[Any]]) -> list[Any]:
        """Returns copies of their results."""
        callers, own = torch.cuda.current_stream(self.device), self.streams[0]
        pool = self.device.index, self._handle

        def in_pool(undo: Undo) -> Sequence[Any]:
            self._take_own_stream(undo)  # PyTorch gives a block only to the stream that first had it
            own.wait_stream(callers)
            undo.note(callers.wait_stream, own)
            try:  # these cannot be repeated, but nothing comes between a `try` and a call of C
                torch._C._cuda_beginAllocateCurrentThreadToPool(*pool)
                return steps()
            finally:
                try:
                    torch._C._cuda_endAllocateToPool(*pool)
                finally:
                    torch._C._cuda_releasePool(*pool)

        with self.taking_turn():
            with _USING_STREAMS:
                results = undoing(in_pool)
            return Results(results).copies()

    def _take_own_stream(self, undo: Undo) -> None:
        for device in torch.cuda.current_device(), self.device:  # setting a stream sets its device too
            undo.note(torch.cuda.set_stream, torch.cuda.current_stream(device))
        torch.cuda.set_stream(self.streams[0])

    def is_empty(self) -> bool:
        return torch._C._cuda_checkPoolLiveAllocations(self.device.index, self._handle, set())

    def close(self) -> None:
        """Once its other graphs are gone."""
        del self._keeper
        torch.cuda.empty_cache()
