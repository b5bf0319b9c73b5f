"""Shares independent pieces of work between the caller and a pool of threads.

Numba's own threading layers are chosen once per process, and each either dies after a fork or aborts
under concurrent callers. Kernels that release the GIL need neither.
"""

import contextlib
import os
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor

from samebits.subnormals import keeps_subnormals

_MAX_THREADS = 16
_pool: ThreadPoolExecutor


def _new_pool() -> None:
    global _pool
    _pool = ThreadPoolExecutor(_MAX_THREADS - 1, "samebits")  # its threads start on first use


_new_pool()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_new_pool)  # a child inherits the pool but not its threads


def thread_count() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, _MAX_THREADS)


def share(work: Callable[[int, int], None], size: int, grain: int) -> None:
    """Call `work(start, stop)` on ranges that cover `range(size)`.

    `grain` is the least part of `size` that is worth waking a thread for.
    """
    threads = min(size // grain, thread_count()) if size >= 2 * grain else 1
    if threads == 1:
        work(0, size)
        return
    pieces = min(4 * threads, size // grain)  # spare pieces even out a late start or a slow range
    ranges = iter([(size * piece // pieces, size * (piece + 1) // pieces) for piece in range(pieces)])

    @keeps_subnormals  # a new thread inherits the mode of the one that started it
    def drain() -> None:
        for start, stop in ranges:
            work(start, stop)

    helpers: list[Future[None]] = []
    with contextlib.suppress(RuntimeError):  # the pool takes no work once the interpreter is exiting
        for _ in range(threads - 1):
            helpers.append(_pool.submit(drain))
    drain()
    for helper in helpers:
        if not helper.cancel():  # one that is still queued behind another caller's is not waited for
            helper.result()
