"""Our threads and PyTorch's, which spin for milliseconds after their work and so take the cores from ours."""

import ctypes
from collections.abc import Callable
from typing import Any

import torch

from samebits.thread_limit import CALLER

# Unlike `torch.set_num_threads`, it is quick and leaves other threads alone. Not every build shows it.
_set_openmp_threads = getattr(ctypes.CDLL(torch._C.__file__), "omp_set_num_threads", int)


def with_pytorch_alone(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """PyTorch's kernels stay on this thread, and ours have as many as before."""
    CALLER.held_back = count = torch.get_num_threads()
    try:
        _set_openmp_threads(1)
        return function(*args, **kwargs)
    finally:
        CALLER.held_back = 0
        _set_openmp_threads(count)
