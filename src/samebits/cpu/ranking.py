"""Ranks scores and groups labels, as integer keys sorted by NumPy's vectorised sort."""

from typing import Any

import numpy as np
from numba import types
from numba.extending import overload

from samebits.cpu.formulas import order
from samebits.cpu.jit import kernel, plain
from samebits.ops.options import EVERY_KEY, KeyRange

_SORTED_TYPES = {"e": np.float32, "f": np.float32, "d": np.float64, "L": np.uint64, "Q": np.uint64}

_float32_key, _float64_key = order.float32_key, order.float64_key
_int64_key, _uint64_key = order.int64_key, order.uint64_key


def sortable(values: np.ndarray) -> np.ndarray:
    """`values`, widened exactly to one of the four types that have keys."""
    return plain(values, _SORTED_TYPES.get(values.dtype.char, np.int64))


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


def rank(scores: np.ndarray, passing: KeyRange, top: int) -> np.ndarray:
    """The rows of the first `top` passing `scores`, which are `sortable`, by key and then by row."""
    packed = np.empty(len(scores), np.int64)
    row_bits = len(scores).bit_length()
    count, lossless = _pack(scores, passing[0], passing[1], row_bits, packed)
    if count < len(packed):
        packed = packed[:count]
    if lossless and 2 * top < count:
        packed.partition(top)
        packed = packed[:top]
    packed.sort()
    if not _unpack(packed, row_bits, scores, lossless):
        # Keys that differ only in the bits left out. They are rare and adjacent, which a merge sort likes.
        packed = packed[_keys(scores[packed]).argsort(kind="stable")]
    return packed if top >= count else packed[:top]


def group(labels: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Bring `rows` with equal labels together, in order. Returns them and the groups' bounds."""
    labels = sortable(labels[rows])
    members = rank(labels, EVERY_KEY, len(rows))
    bounds = np.empty(len(rows) + 1, np.int64)
    groups = _split(members, labels, rows, bounds)
    return members, bounds[: groups + 1]


@kernel
def _keys(values: np.ndarray) -> np.ndarray:
    keys = np.empty(len(values), np.int64)
    for row in range(len(values)):
        keys[row] = key_of(values[row])
    return keys


@kernel
def _pack(values: np.ndarray, first: int, last: int, row_bits: int, packed: np.ndarray) -> tuple[int, bool]:
    """Join each passing key and its row in one word. Returns their count, and whether all bits fit."""
    lowest, highest = EVERY_KEY.last, EVERY_KEY.first
    for row in range(len(values)):
        key = packed[row] = key_of(values[row])
        lowest, highest = (key if key < lowest else lowest), (key if key > highest else highest)
    dropped = 0
    while np.uint64(highest - lowest) >> np.uint64(dropped) >> np.uint64(63 - row_bits):
        dropped += 1
    count = 0
    for row in range(len(values)):
        key = packed[row]
        packed[np.uint64(count)] = np.int64(np.uint64(key - lowest) >> np.uint64(dropped)) << row_bits | row
        count += (first <= key) & (key <= last)
    return count, dropped == 0


@kernel
def _unpack(packed: np.ndarray, row_bits: int, values: np.ndarray, lossless: bool) -> bool:
    """Leave only the rows. Returns whether their whole keys are in order."""
    for place in range(len(packed)):
        packed[place] &= (1 << row_bits) - 1
    if not lossless:
        for place in range(1, len(packed)):
            if key_of(values[packed[place - 1]]) > key_of(values[packed[place]]):
                return False
    return True


@kernel
def _split(members: np.ndarray, labels: np.ndarray, rows: np.ndarray, bounds: np.ndarray) -> int:
    """Turn sorted places into rows, and note where the label changes. Returns the number of groups."""
    groups, previous = 0, 0
    for place in range(len(members)):
        key = key_of(labels[members[place]])
        if place == 0 or key != previous:
            bounds[groups] = place
            groups, previous = groups + 1, key
        members[place] = rows[members[place]]
    bounds[groups] = len(members)
    return groups
