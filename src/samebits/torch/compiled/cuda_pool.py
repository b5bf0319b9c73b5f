"""The memory that a model's CUDA graphs share. Between replays it holds nothing, so steps may borrow it."""

import contextlib
import functools
import gc
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch

from samebits.runtime.cuda import driver
from samebits.torch.compiled.cuda_streams import SIDE_STREAMS
from samebits.torch.compiled.recording import Results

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
        with self.capturing() as self._keeper:  # PyTorch ends a pool with its last graph
            torch.zeros(1, device=device)
        with self.taking_turn(), self._allocating():
            torch.empty(size, dtype=torch.uint8, device=device)

    @contextlib.contextmanager
    def taking_turn(self) -> Iterator[None]:
        """After the last, on whatever stream that ran."""
        stream = torch.cuda.current_stream(self.device)
        stream.wait_event(self.last_used)
        try:
            yield
        finally:
            self.last_used.record(stream)

    @contextlib.contextmanager
    def capturing(self) -> Iterator[torch.cuda.CUDAGraph]:
        graph = torch.cuda.CUDAGraph()
        with _USING_STREAMS, torch.cuda.stream(self.streams[0]), contextlib.ExitStack() as stack:
            if gc.isenabled():  # it might free another graph, which would spoil the capture
                gc.disable()
                stack.callback(gc.enable)
            graph.capture_begin(self._handle, "thread_local")
            stack.callback(graph.capture_end)
            yield graph

    def lend_to(self, steps: Callable[[], Sequence[Any]]) -> list[Any]:
        """Returns copies of their results."""
        with self.taking_turn():
            with self._allocating():
                results = steps()
            return Results(results).copies()

    @contextlib.contextmanager
    def _allocating(self) -> Iterator[None]:
        """On the graphs' stream, since PyTorch gives a block only to the stream that first had it."""
        callers, own = torch.cuda.current_stream(self.device), self.streams[0]
        with _USING_STREAMS, torch.cuda.stream(own):
            own.wait_stream(callers)
            torch._C._cuda_beginAllocateCurrentThreadToPool(self.device.index, self._handle)
            try:
                yield
            finally:
                torch._C._cuda_endAllocateToPool(self.device.index, self._handle)
                torch._C._cuda_releasePool(self.device.index, self._handle)
                callers.wait_stream(own)

    def is_empty(self) -> bool:
        return torch._C._cuda_checkPoolLiveAllocations(self.device.index, self._handle, set())

    def close(self) -> None:
        """Once its other graphs are gone."""
        del self._keeper
        torch.cuda.empty_cache()
