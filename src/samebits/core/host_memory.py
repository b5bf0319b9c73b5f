"""CPU tensors as NumPy arrays, and back.

`Tensor.numpy` and `torch.from_numpy` would do, but each leaves a tensor that can never be resized.
"""

import ctypes
import functools
import math
import mmap
import sys
import threading
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

_MAX_COPIED_VALUES = 2**14  # copying more takes longer than to make them in a tensor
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


class _Offer(threading.local):
    """Memory for the next large result that fills it to within a cache line. That saves copying it there."""

    storage: Any = None


OFFER = _Offer()


class _Owner:
    """The base of an array that was made to be returned as `tensor`."""

    def __init__(self, shape: tuple[int, ...], dtype: Any) -> None:
        allocate, interface = _allocator(shape, dtype)
        offered, (_, strides, kind) = OFFER.storage, allocate.args
        if offered is not None and 0 <= offered.nbytes() - math.prod(shape) * kind.itemsize < 64:
            OFFER.storage = None
            self.tensor = sys.modules["torch"].empty(0, dtype=kind).set_(offered, 0, shape, strides)
        else:
            self.tensor = allocate()
        self.__array_interface__ = {**interface, "data": (self.tensor.data_ptr(), False)}


@functools.lru_cache(maxsize=1024)
def _allocator(shape: tuple[int, ...], dtype: DTypeLike) -> tuple[functools.partial[Any], dict[str, Any]]:
    """Inductor's, which is quicker than `torch.empty`. Also NumPy's words for its result."""
    torch, kind = sys.modules["torch"], np.dtype(dtype)
    strides = tuple(math.prod(max(size, 1) for size in shape[axis + 1 :]) for axis in range(len(shape)))
    empty = torch._C._dynamo.guards._empty_strided_cpu
    interface = {"shape": shape, "typestr": kind.str, "version": 3}
    return functools.partial(empty, shape, strides, getattr(torch, kind.name)), interface


def borrowed(tensor: Any) -> np.ndarray:
    return np.from_dlpack(_Lender(tensor))


def length_of(value: Any) -> int:
    """The number of values in a plain array or CPU tensor, or else 0."""
    if type(value) is np.ndarray:
        return value.size
    return (
        value.numel()
        if type(value) is getattr(sys.modules.get("torch"), "Tensor", None) and value.is_cpu
        else 0
    )


def handle_of(value: Any, dtype: np.dtype, shape: tuple[int, ...]) -> int:
    """What leads a kernel to a plain and contiguous array or CPU tensor of that type and shape, or else 0.

    That is a tensor's address. Python is slow to fetch an array's, so there it is the negated `id`.
    """
    if type(value) is np.ndarray:
        return -id(value) if value.dtype is dtype and value.shape == shape and value.flags.carray else 0
    torch = sys.modules.get("torch")
    if type(value) is not getattr(torch, "Tensor", None) or value.dtype is not _tensor_type(dtype):
        return 0
    try:
        is_plain = value.is_cpu and value.shape == shape and value.is_contiguous() and not value.is_neg()
        return value.data_ptr() if is_plain else 0
    except RuntimeError:  # it is sparse or nested, or has no memory of its own
        return 0


@functools.cache
def _tensor_type(dtype: np.dtype) -> Any:
    return getattr(sys.modules["torch"], dtype.name)


def new_result(
    shape: tuple[int, ...], dtype: DTypeLike, source: np.ndarray, zeroed: bool = False
) -> np.ndarray:
    """If `source` was borrowed, `as_tensor` will not have to copy this."""
    is_borrowed = type(source.base).__name__ == "PyCapsule"  # perhaps from JAX, beside any PyTorch or none
    if is_borrowed and hasattr(sys.modules.get("torch._C._dynamo.guards"), "_empty_strided_cpu"):
        return new_for_tensor(shape, dtype, zeroed)
    return np.zeros(shape, dtype) if zeroed else np.empty(shape, dtype)


def new_for_tensor(shape: tuple[int, ...], dtype: DTypeLike, zeroed: bool = False) -> np.ndarray:
    if math.prod(shape) <= _MAX_COPIED_VALUES:
        return np.zeros(shape, dtype) if zeroed else np.empty(shape, dtype)
    array = np.asarray(_Owner(shape, dtype))
    if array.nbytes >= _MIN_BYTES_IN_HUGE_PAGES and sys.platform == "linux":
        _advise(array.reshape(-1).view(np.uint8), zeroed)
    elif zeroed:
        array.fill(0)
    return array


def _advise(memory: np.ndarray, zeroed: bool) -> None:
    """What NumPy's allocator gives: huge pages, which fill 6x as fast, and zeros that cost nothing unread."""
    start = -memory.ctypes.data % mmap.PAGESIZE
    end = len(memory) - (len(memory) - start) % mmap.PAGESIZE
    pages = ctypes.c_void_p(memory.ctypes.data + start), ctypes.c_size_t(end - start)
    advise = ctypes.CDLL(None).madvise
    advise(*pages, mmap.MADV_HUGEPAGE)
    if zeroed:
        memory[:start], memory[end:], memory[start] = 0, 0, 1
        if advise(*pages, mmap.MADV_DONTNEED) or memory[start]:  # an emulator may ignore it
            memory.fill(0)


def as_tensor(array: np.ndarray) -> Any:
    """Contiguous, in memory of PyTorch's own."""
    owner: object = array.base
    if isinstance(owner, _Owner):
        return owner.tensor
    if array.size > _MAX_COPIED_VALUES:
        copy = new_for_tensor(array.shape, array.dtype)
        copy[...] = array
        return as_tensor(copy)
    tensor = _allocator(array.shape, array.dtype)[0]()
    ctypes.memmove(tensor.data_ptr(), array.tobytes(), array.nbytes)
    return tensor
