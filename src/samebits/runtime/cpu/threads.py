"""Splits independent pieces of work between the caller and a pool of threads.

Numba's own threading layers are chosen once per process, and each either dies after a fork or aborts
under concurrent callers. Kernels that release the GIL need neither. The pool is a bare queue: after a large
kernel has emptied the caches, `concurrent.futures` takes about 100 µs to hand work over and back.
"""

import collections
import contextlib
import os
import queue
import threading
from collections.abc import Callable
from typing import Any

from samebits.runtime.cpu.subnormals import keeps_subnormals
from samebits.thread_limit import get_num_threads

_Job = tuple[Callable[[Any], None], Any]  # a function, and the lock to call it with
_jobs: queue.SimpleQueue[_Job]
_helpers: list[threading.Thread]


def _new_pool() -> None:
    global _jobs, _helpers
    _jobs, _helpers = queue.SimpleQueue(), []


_new_pool()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_new_pool)  # a child inherits the pool but not its threads


@keeps_subnormals  # a new thread inherits the mode of the one that started it
def _serve(next_job: Callable[[], _Job]) -> None:
    while True:
        job, turn = next_job()
        job(turn)
        del job  # after an interrupt, it holds the caller's arrays


def _grow_pool(size: int) -> None:
    with contextlib.suppress(RuntimeError):  # no thread starts once the interpreter is exiting
        while len(_helpers) < size:
            helper = threading.Thread(target=_serve, args=(_jobs.get,), name="samebits", daemon=True)
            helper.start()
            _helpers.append(helper)


def parallel_for(work: Callable[[int, int], None], size: int, grain: int) -> None:
    """Call `work(start, stop)` on ranges that cover `range(size)`.

    `grain` is the least part of `size` that is worth waking a thread for.
    """
    threads = min(size // grain, get_num_threads()) if size >= 2 * grain else 1
    if threads == 1:
        work(0, size)
        return
    if len(_helpers) < threads - 1:
        _grow_pool(threads - 1)
    pieces = min(4 * threads, size // grain)  # spare pieces even out a late start or a slow range
    # Without a GIL, threads may share a deque but not an iterator. Each stops at a None of its own.
    waiting, turns = collections.deque([*range(pieces), *[None] * threads]), []
    errors: list[BaseException] = []
    shared = [work]

    def drain(turn: Any) -> None:
        if not turn.acquire(blocking=False):
            return
        try:
            while (piece := waiting.popleft()) is not None:
                if not errors:
                    shared[0](size * piece // pieces, size * (piece + 1) // pieces)
        except BaseException as error:
            errors.append(error)
        finally:
            turn.release()

    for _ in _helpers[: threads - 1]:
        turns.append(threading.Lock())
        _jobs.put((drain, turns[-1]))
    drain(threading.Lock())
    for turn in turns:  # waits for a helper at work, and turns away one that has not begun
        turn.acquire()
    # A late helper still holds `drain`. If it freed a tensor while Python exits, the process would abort.
    shared.clear()
    del errors[1:]
    if errors:
        raise errors.pop()
