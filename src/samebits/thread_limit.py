"""How many threads a CPU call may use. That never changes a result."""

import contextlib
import os
from collections.abc import Iterator

from samebits.core.options import whole_number

MAX_BY_DEFAULT = 16
MAX_THREADS = 1024
_chosen: int | None = None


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

    Inside `reproducible()` the default is PyTorch's number, up to 16.

    >>> get_num_threads() >= 1
    True
    """
    return default_count() if _chosen is None else _chosen


def default_count() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    asked = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()  # a list is for nested levels
    return min(cores, (int(asked) if asked.isdecimal() else 0) or MAX_BY_DEFAULT)
