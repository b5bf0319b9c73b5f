"""Ranks scores and groups labels, as integer keys sorted by NumPy's vectorised sort."""

import numpy as np

from samebits.cpu.formulas import order
from samebits.cpu.jit import kernel, plain
from samebits.ops.options import EVERY_KEY, KeyRange

_FLOAT32, _FLOAT64, _INT64, _UINT64 = range(4)
_float32_key, _float64_key = order.float32_key, order.float64_key
_int64_key, _uint64_key = order.int64_key, order.uint64_key


def sort_keys(values: np.ndarray) -> np.ndarray:
    """The int64 key of each value, as `formulas.order` defines it."""
    kind, size = values.dtype.kind, values.dtype.itemsize
    keys = np.empty(len(values), np.int64)
    if kind in "iub":
        _write_keys(plain(values, np.int64), _UINT64 if (kind, size) == ("u", 8) else _INT64, keys)
    elif size == 8:
        _write_keys(plain(values, np.float64).view(np.int64), _FLOAT64, keys)
    else:
        _write_keys(plain(values, np.float32).view(np.int32), _FLOAT32, keys)
    return keys


def rank(keys: np.ndarray, passing: KeyRange, top: int) -> np.ndarray:
    """The positions of the first `top` passing keys, by key and then by position."""
    packed = np.empty(len(keys), np.int64)
    position_bits = len(keys).bit_length()
    count, lossless = _pack(keys, passing.first, passing.last, position_bits, packed)
    packed = packed[:count]
    if lossless and 2 * top < count:
        packed.partition(top)
        packed = packed[:top]
    packed.sort()
    if not _unpack(packed, position_bits, keys, lossless):
        # Keys that differ only in the bits left out. They are rare and adjacent, which a merge sort likes.
        packed = packed[keys[packed].argsort(kind="stable")]
    return packed[:top]


def group(rows: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Bring `rows` with equal label keys together, in order. Returns them and the groups' bounds."""
    keys = labels[rows]
    members = rank(keys, EVERY_KEY, len(rows))
    bounds = np.empty(len(rows) + 1, np.int64)
    groups = _split(members, keys, rows, bounds)
    return members, bounds[: groups + 1]


@kernel
def _write_keys(bits: np.ndarray, kind: int, keys: np.ndarray) -> None:
    for position in range(len(bits)):
        value = np.int64(bits[position])
        if kind == _FLOAT32:
            keys[position] = _float32_key(value)
        elif kind == _FLOAT64:
            keys[position] = _float64_key(value)
        elif kind == _INT64:
            keys[position] = _int64_key(value)
        else:
            keys[position] = _uint64_key(value)


@kernel
def _pack(
    keys: np.ndarray, first: int, last: int, position_bits: int, packed: np.ndarray
) -> tuple[int, bool]:
    """Join each passing key and its position in one word. Returns their count, and whether all bits fit."""
    lowest = highest = keys[0] if len(keys) else 0
    for position in range(len(keys)):
        lowest, highest = min(lowest, keys[position]), max(highest, keys[position])
    dropped = 0
    while np.uint64(highest - lowest) >> np.uint64(dropped) >> np.uint64(63 - position_bits):
        dropped += 1
    count = 0
    for position in range(len(keys)):
        key = keys[position]
        packed[count] = np.int64(np.uint64(key - lowest) >> np.uint64(dropped)) << position_bits | position
        count += (first <= key) & (key <= last)
    return count, dropped == 0


@kernel
def _unpack(packed: np.ndarray, position_bits: int, keys: np.ndarray, lossless: bool) -> bool:
    """Leave only the positions. Returns whether their whole keys are in order."""
    for place in range(len(packed)):
        packed[place] &= (1 << position_bits) - 1
    if not lossless:
        for place in range(1, len(packed)):
            if keys[packed[place - 1]] > keys[packed[place]]:
                return False
    return True


@kernel
def _split(members: np.ndarray, keys: np.ndarray, rows: np.ndarray, bounds: np.ndarray) -> int:
    """Turn sorted positions into rows, and note where the key changes. Returns the number of groups."""
    groups, previous = 0, 0
    for place in range(len(members)):
        key = keys[members[place]]
        if place == 0 or key != previous:
            bounds[groups] = place
            groups, previous = groups + 1, key
        members[place] = rows[members[place]]
    bounds[groups] = len(members)
    return groups
