"""Threads that stay in compiled code, for work too short to pay for `threads.parallel_for`.

A layer can take less time than Python needs to wake a thread. So a member spins for a moment after each job,
in case another follows, and only then sleeps. The caller takes tasks too, and waits only for those that a
member has begun. While the team serves one caller, any other works alone.
"""

import contextlib
import ctypes
import functools
import os
import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from samebits.runtime.cpu import atomics
from samebits.runtime.cpu.jit import helper, inlined, kernel
from samebits.runtime.cpu.memory import write
from samebits.runtime.cpu.subnormals import keeps_subnormals
from samebits.runtime.cpu.tasks import ARRAYS, MAX_PLAN_BYTES, call_task, posted
from samebits.thread_limit import MAX_THREADS, get_num_threads

SCRATCH_BYTES = 2**20  # that each task may use, aligned to a cache line
ROUNDS_AWAKE = 100  # of 64 pauses: 0.2 to 0.5 ms

# Bytes into the board. What different threads write lies on different cache lines.
_IS_BUSY, _LEFT, _DONE, _ENTRY, _PLAN, _ADDRESSES, _COUNT, _THREADS = 0, 128, 256, *range(384, 424, 8)
_MEMBERS, _MEMBER_BYTES, _IS_ASLEEP, _LOCK = 512, 128, 0, 8
_NONE = id(None)
_DATA = object.__basicsize__  # where an array keeps its address, which takes Python 1.6 µs to fetch

Array = np.ndarray | None

_allocate = ctypes.PYFUNCTYPE(*[ctypes.c_size_t] * 3)(("PyMem_RawCalloc", ctypes.pythonapi))
_new_lock = ctypes.PYFUNCTYPE(ctypes.c_size_t)(("PyThread_allocate_lock", ctypes.pythonapi))


def _lasting_memory(size: int) -> int:
    """Zeros that are never freed, since members outlive the interpreter's modules."""
    if not (address := _allocate(1, size + 128)):
        raise MemoryError
    return -(-address // 128) * 128


class _Own(threading.local):
    def __init__(self) -> None:
        self.memory = np.empty(SCRATCH_BYTES + 8 * ARRAYS + 64, np.uint8)
        self.scratch = -(-self.memory.ctypes.data // 64) * 64


_own = _Own()
_board: int
_size: int  # with the caller, who is member 0
_growing: threading.Lock


def _new_team() -> None:
    global _board, _size, _growing
    _board, _size, _growing = _lasting_memory(_MEMBERS + MAX_THREADS * _MEMBER_BYTES), 1, threading.Lock()


_new_team()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_new_team)  # a child inherits the board but not the threads


def _grow(size: int) -> None:
    global _size
    _serve(_board, 0, 0)  # compiles it here, where an error or an interrupt reaches the caller
    with _growing, contextlib.suppress(RuntimeError):  # no thread starts once the interpreter is exiting
        while _size < size:
            member, _size = _size, _size + 1
            ctypes.c_size_t.from_address(
                _board + _MEMBERS + member * _MEMBER_BYTES + _LOCK
            ).value = _new_lock()
            arguments = _board, member, _lasting_memory(SCRATCH_BYTES)
            threading.Thread(None, keeps_subnormals(_serve), "samebits", arguments, daemon=True).start()


def threads_for(work: int, grain: int) -> int:
    """`grain` is the least part of `work` that is worth a thread."""
    return min(work // grain, get_num_threads()) if work >= 2 * grain else 1


class Job:
    """A task with its plan, laid out once, since Numba takes 10 µs to read a plan from Python."""

    def __init__(self, post: Callable[[Any, int], int], plan: Any, count: int, threads: int) -> None:
        self._memory = np.empty(MAX_PLAN_BYTES // 8, np.int64)
        address = self._memory.ctypes.data
        self.threads, self.words = min(threads, count), (post(plan, address), address, count)

    def __call__(
        self, a: Array, b: Array = None, c: Array = None, d: Array = None, e: Array = None, f: Array = None
    ) -> None:
        """The task gets the address of each array, or 0 for None."""
        if self.threads > _size:
            _grow(self.threads)
        arrays = id(a), id(b), id(c), id(d), id(e), id(f)
        _start(_board, self.words, self.threads, _own.scratch, arrays, _NONE)

    def at(self, addresses: Sequence[int]) -> None:
        Series([(self, addresses)])()


class Series:
    """Jobs that run one after another, each on its own addresses, with no Python between them."""

    def __init__(self, jobs: Sequence[tuple[Job, Sequence[int]]]) -> None:
        self._jobs, self._threads = [job for job, _ in jobs], max(job.threads for job, _ in jobs)
        rows = [[*job.words, job.threads, *arrays, *[0] * (ARRAYS - len(arrays))] for job, arrays in jobs]
        self._rows = np.array(rows, np.int64)

    def __call__(self) -> None:
        if self._threads > _size:
            _grow(self._threads)
        _start_each(_board, self._rows, _own.scratch)


def shared(task: Callable[[Any, Any, int, int], None]) -> Callable[[Any, int, int], Job]:
    """Turns `task(plan, arrays, index, scratch)` into what makes a job of a plan, a count and its threads.

    A plan is a tuple of numbers, and of tuples of them.
    """
    compiled = helper(task)

    def post(plan: Any, address: int) -> int:
        return posted(compiled, plan, address)

    post.__module__, post.__name__, post.__qualname__ = task.__module__, *[f"post_{task.__name__}"] * 2
    return functools.partial(Job, kernel(post))


@inlined
def _take_tasks(board: int, member: int, scratch: int) -> None:
    """First wakes two more, so that the caller does not pay for waking all."""
    for other in range(2 * member + 1, min(2 * member + 3, atomics.load(board + _THREADS))):
        own = board + _MEMBERS + other * _MEMBER_BYTES
        if atomics.load(own + _IS_ASLEEP) and atomics.exchange(own + _IS_ASLEEP, 0):
            atomics.release(atomics.load(own + _LOCK))
    # The job is read only with a task in hand, since it cannot end before that task does.
    while _has_work(board, member):
        left = atomics.add(board + _LEFT, -1)
        if left <= 0:
            break
        index = _far_apart(atomics.load(board + _COUNT), left, atomics.load(board + _THREADS))
        plan, arrays = atomics.load(board + _PLAN), atomics.load(board + _ADDRESSES)
        call_task(atomics.load(board + _ENTRY), plan, arrays, index, scratch)
        atomics.add(board + _DONE, 1)


@inlined
def _far_apart(count: int, left: int, threads: int) -> int:
    """Tasks begun together lie in different parts of the whole. Neighbours would fault on one new page."""
    (step, part), (length, longer) = divmod(count - left, threads), divmod(count, threads)
    return part * length + min(part, longer) + step


@inlined
def _has_work(board: int, member: int) -> bool:
    return atomics.load(board + _LEFT) > 0 and member < atomics.load(board + _THREADS)


@kernel
def _start(
    board: int, job: tuple[int, ...], threads: int, scratch: int, objects: tuple[int, ...], none: int
) -> None:
    (entry, plan, count), arrays = job, scratch + SCRATCH_BYTES
    for place, each in enumerate(objects):
        write(arrays + 8 * place, 0 if each == none else atomics.load(each + _DATA))
    _run(board, entry, plan, count, threads, arrays, scratch)


@kernel
def _start_each(board: int, rows: np.ndarray, scratch: int) -> None:
    arrays = scratch + SCRATCH_BYTES
    for row in rows:
        for place in range(ARRAYS):
            write(arrays + 8 * place, row[4 + place])
        _run(board, row[0], row[1], row[2], row[3], arrays, scratch)


@inlined
def _run(board: int, entry: int, plan: int, count: int, threads: int, arrays: int, scratch: int) -> None:
    if threads < 2 or atomics.exchange(board + _IS_BUSY, 1):
        for index in range(count):
            call_task(entry, plan, arrays, index, scratch)
        return
    atomics.exchange(board + _ENTRY, entry)
    atomics.exchange(board + _PLAN, plan)
    atomics.exchange(board + _ADDRESSES, arrays)
    atomics.exchange(board + _COUNT, count)
    atomics.exchange(board + _THREADS, threads)
    atomics.exchange(board + _DONE, 0)
    atomics.exchange(board + _LEFT, count)
    _take_tasks(board, 0, scratch)
    spins = 0
    while atomics.load(board + _DONE) < count:
        spins += 1
        atomics.pause()
        if spins % 64 == 0:
            atomics.give_way()
    atomics.exchange(board + _IS_BUSY, 0)


@kernel
def _serve(board: int, member: int, scratch: int) -> None:
    """For ever, but member 0 returns at once. It closes its lock first, so as to sleep on it later."""
    own, spins = board + _MEMBERS + member * _MEMBER_BYTES, 0
    if member:
        atomics.acquire(atomics.load(own + _LOCK))
    while member:
        spins += 1
        if _has_work(board, member):
            _take_tasks(board, member, scratch)
            spins = 0
        elif spins % 64:
            atomics.pause()
        elif spins < 64 * ROUNDS_AWAKE:
            atomics.give_way()
        else:
            atomics.exchange(own + _IS_ASLEEP, 1)
            # Whoever clears the flag for us also opens the lock, which must then be taken.
            if not (_has_work(board, member) and atomics.exchange(own + _IS_ASLEEP, 0)):
                atomics.acquire(atomics.load(own + _LOCK))
            spins = 0
