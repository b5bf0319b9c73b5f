"""Our threads and PyTorch's, which spin for milliseconds after their work and so take the cores from ours."""

import contextlib
import ctypes
from collections.abc import Iterator

import torch

from samebits.thread_limit import CALLER

# Unlike `torch.set_num_threads`, it is quick and leaves other threads alone. Not every build shows it.
_set_openmp_threads = getattr(ctypes.CDLL(torch._C.__file__), "omp_set_num_threads", int)


@contextlib.contextmanager
def pytorch_alone() -> Iterator[None]:
    """Meanwhile PyTorch's kernels stay on this thread, and ours have as many as before."""
    CALLER.held_back = count = torch.get_num_threads()
    try:
        _set_openmp_threads(1)
        yield
    finally:
        _set_openmp_threads(count)
        CALLER.held_back = 0
