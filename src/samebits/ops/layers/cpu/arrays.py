"""Arrays as the CPU kernels of layers take them: an address, and strides that count values."""

from typing import Any

import numpy as np

from samebits.core.host_memory import new_result
from samebits.ops.layers.params import Shape
from samebits.runtime.cpu.jit import inlined, plain, widened
from samebits.runtime.cpu.memory import read, write

_FLOAT32, _FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)

ZEROS: dict[int, Any] = {4: np.float32(0), 8: np.float64(0)}
"""By size. A plan holds one, which tells the compiler the type."""


def computable(array: np.ndarray) -> np.ndarray:
    """In the type of the arithmetic, with strides of whole values."""
    array = widened(array, _FLOAT64 if array.itemsize == 8 else _FLOAT32)
    return array if array.flags.aligned else array.copy()


def dense(array: np.ndarray) -> np.ndarray:
    return plain(array, _FLOAT64 if array.itemsize == 8 else _FLOAT32)


def in_values(strides: Shape, size: int) -> Shape:
    return tuple(stride // size for stride in strides)


def new_like(source: np.ndarray, shape: Shape, channels_last: bool = False) -> np.ndarray:
    if not channels_last:
        return new_result(shape, source.dtype, source)
    return new_result((shape[0], shape[2], shape[3], shape[1]), source.dtype, source).transpose(0, 3, 1, 2)


@inlined
def entry(table: int, index: int) -> int:
    """Of a table of integers in a task's scratch memory."""
    return read(np.int64(0), table + 8 * index)


@inlined
def set_entry(table: int, index: int, value: int) -> None:
    write(table + 8 * index, np.int64(value))
