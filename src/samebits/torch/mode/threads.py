"""Our threads and PyTorch's, which spin for milliseconds after their work and so take the cores from ours."""

import contextlib
import ctypes
import threading
from collections.abc import Iterator
from typing import Any

import torch

from samebits.thread_limit import MAX_BY_DEFAULT

# Unlike `torch.set_num_threads`, it is quick and leaves other threads alone. Not every build shows it.
_set_openmp_threads = getattr(ctypes.CDLL(torch._C.__file__), "omp_set_num_threads", int)


class _Thread(threading.local):
    held_back = 0  # PyTorch's number, while it is kept from using that


_THREAD = _Thread()


def count_of_pytorch(_: Any = None) -> int:
    return min(_THREAD.held_back or torch.get_num_threads(), MAX_BY_DEFAULT)


@contextlib.contextmanager
def pytorch_alone() -> Iterator[None]:
    """Meanwhile PyTorch's kernels stay on this thread, and ours have as many as before."""
    _THREAD.held_back = count = torch.get_num_threads()
    try:
        _set_openmp_threads(1)
        yield
    finally:
        _set_openmp_threads(count)
        _THREAD.held_back = 0
