"""Scores and labels as integer keys, inside kernels."""

from typing import Any

import numpy as np

from samebits.formulas import order
from samebits.runtime.cpu.formulas import compiled
from samebits.runtime.cpu.jit import inlined, plain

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


@inlined
def key_of(value: Any) -> int:
    if type(value) is np.float32:
        return _float32_key(np.int64(value.view(np.int32)))
    if type(value) is np.float64:
        return _float64_key(value.view(np.int64))
    return _int64_key(value) if type(value) is np.int64 else _uint64_key(np.int64(value))
