"""CPU tensors as NumPy arrays, and back.

`Tensor.numpy` and `torch.from_numpy` would do, but each leaves a tensor that can never be resized.
"""

import ctypes
import math
import mmap
import sys
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

_MAX_COPIED_VALUES = 2**15  # PyTorch wakes its threads to copy more, and those then spin on our cores
_MIN_BYTES_IN_HUGE_PAGES = 2**22


class _Lender:
    """`Tensor.__dlpack__` without its checks, which take longer than a small call's other steps."""

    __slots__ = ("tensor",)

    def __init__(self, tensor: Any) -> None:
        self.tensor = tensor

    def __dlpack__(self, max_version: object = None, **_: object) -> Any:
        native = sys.modules["torch"]._C
        versioned = max_version and getattr(native, "_to_dlpack_versioned", None)
        return (versioned or native._to_dlpack)(self.tensor)


class _Owner:
    """The base of an array that was made to be returned as `tensor`."""

    def __init__(self, shape: tuple[int, ...], dtype: np.dtype) -> None:
        torch = sys.modules["torch"]
        self.tensor = torch.empty(shape, dtype=getattr(torch, dtype.name), device="cpu")
        address, size = self.tensor.data_ptr(), self.tensor.nbytes
        self.__array_interface__ = {
            "data": (address, False),
            "shape": shape,
            "typestr": dtype.str,
            "version": 3,
        }
        if (
            size >= _MIN_BYTES_IN_HUGE_PAGES and sys.platform == "linux"
        ):  # as NumPy does: writing is 6x quicker
            start = ctypes.c_void_p(address & -mmap.PAGESIZE)
            ctypes.CDLL(None).madvise(start, ctypes.c_size_t(size), mmap.MADV_HUGEPAGE)


def borrowed(tensor: Any) -> np.ndarray:
    return np.from_dlpack(_Lender(tensor))


def new_result(
    shape: tuple[int, ...], dtype: DTypeLike, source: np.ndarray, zeroed: bool = False
) -> np.ndarray:
    """If `source` was borrowed, `as_tensor` will not have to copy this."""
    if type(source.base).__name__ != "PyCapsule" or "torch" not in sys.modules:
        return np.zeros(shape, dtype) if zeroed else np.empty(shape, dtype)
    result = new_for_tensor(shape, dtype)
    if zeroed:
        result.fill(0)
    return result


def new_for_tensor(shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    if math.prod(shape) <= _MAX_COPIED_VALUES:
        return np.empty(shape, dtype)
    return np.asarray(_Owner(shape, np.dtype(dtype)))


def as_tensor(array: np.ndarray) -> Any:
    """Contiguous, in memory of PyTorch's own."""
    owner: object = array.base
    if isinstance(owner, _Owner):
        return owner.tensor
    if array.size <= _MAX_COPIED_VALUES:
        return sys.modules["torch"].from_numpy(array).clone()
    copy = new_for_tensor(array.shape, array.dtype)
    copy[...] = array
    return as_tensor(copy)
