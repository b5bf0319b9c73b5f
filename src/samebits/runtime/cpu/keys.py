"""Scores and labels as integer keys, inside kernels."""

from typing import Any

import numpy as np
from numba import types
from numba.extending import overload

from samebits.formulas import order
from samebits.runtime.cpu.formulas import compiled
from samebits.runtime.cpu.jit import plain

# By kind and size, since a type's character depends on the platform: `L` has 32 bits on Windows.
_SORTED_TYPES: dict[tuple[str, int], np.dtype] = {
    ("f", 2): np.dtype("f4"),
    ("f", 4): np.dtype("f4"),
    ("f", 8): np.dtype("f8"),
    ("u", 8): np.dtype("u8"),
}
_INT64 = np.dtype("i8")

_float32_key, _float64_key = map(compiled, (order.float32_key, order.float64_key))
_int64_key, _uint64_key = map(compiled, (order.int64_key, order.uint64_key))


def sortable(values: np.ndarray) -> np.ndarray:
    """`values`, widened exactly to one of the four types that have keys."""
    return plain(values, _SORTED_TYPES.get((values.dtype.kind, values.itemsize), _INT64))


def key_of(value: Any) -> int:
    raise NotImplementedError("only kernels can call this")


@overload(key_of)
def _key_by_type(value: Any) -> Any:
    def of_float32(value: Any) -> int:
        return _float32_key(np.int64(np.float32(value).view(np.int32)))

    def of_float64(value: Any) -> int:
        return _float64_key(np.float64(value).view(np.int64))

    def of_int64(value: Any) -> int:
        return _int64_key(value)

    def of_uint64(value: Any) -> int:
        return _uint64_key(np.int64(value))

    return {types.float32: of_float32, types.float64: of_float64, types.int64: of_int64}.get(value, of_uint64)
