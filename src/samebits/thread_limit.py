"""How many threads a CPU call may use. That never changes a result."""

import contextlib
import functools
import os
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any, TypeVar, cast

from samebits.core.arrays import is_tensor, unlisted
from samebits.core.options import whole_number

MAX_BY_DEFAULT = 16
MAX_THREADS = 1024
_chosen: int | None = None

F = TypeVar("F", bound=Callable[..., Any])


class _Caller(threading.local):
    arguments: Any = None  # of the call under way. Only one that is worth threads looks for tensors in them
    held_back = 0  # PyTorch's number, while it is kept from using that


CALLER = _Caller()


def noting_arguments(function: F) -> F:
    """For a way from PyTorch to the kernels that does not pass a public function."""

    @functools.wraps(function)
    def noted(*args: Any) -> Any:
        before, CALLER.arguments = CALLER.arguments, (args, {})
        try:
            return function(*args)
        finally:
            CALLER.arguments = before

    return cast(F, noted)


def set_num_threads(count: int | None) -> None:
    """Let each CPU call use up to `count` threads, the caller's included. None restores the default.

    >>> set_num_threads(3)
    >>> get_num_threads()
    3
    >>> set_num_threads(None)
    """
    global _chosen
    if count is not None and not 1 <= (count := whole_number("count", count)) <= MAX_THREADS:
        raise ValueError(f"count must be from 1 to {MAX_THREADS:,}, or None, got {count:,}")
    _chosen = count


@contextlib.contextmanager
def limited(count: int | None) -> Iterator[None]:
    """None leaves the number as it is."""
    before = _chosen
    set_num_threads(count or before)
    try:
        yield
    finally:
        set_num_threads(before)


def get_num_threads() -> int:
    """What `set_num_threads` set. Else the cores that the process may run on, up to `OMP_NUM_THREADS` or 16.

    For a call that is given PyTorch's tensors, and inside `reproducible()`, the default is instead
    `torch.get_num_threads()`, up to 16. So a `DataLoader` worker uses one thread for its tensors.

    >>> get_num_threads() >= 1
    True
    """
    return _chosen or (count_of_pytorch() if _is_given_tensors() else default_count())


def _is_given_tensors() -> bool:
    if CALLER.arguments is None:
        return False
    args, kwargs = CALLER.arguments
    return (bool(args) and is_tensor(args[0])) or any(map(is_tensor, unlisted([*args, *kwargs.values()])))


def count_of_pytorch(_: Any = None) -> int:
    return min(CALLER.held_back or sys.modules["torch"].get_num_threads(), MAX_BY_DEFAULT)


def default_count() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    asked = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()  # a list is for nested levels
    return min(cores, (int(asked) if asked.isdecimal() else 0) or MAX_BY_DEFAULT)
