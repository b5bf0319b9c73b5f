"""Tells whether some memory still holds what it did."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from samebits.formulas.checksum import WORDS_PER_PART, key_of
from samebits.runtime.cpu import team
from samebits.runtime.cpu.integer_lanes import add, multiply
from samebits.runtime.cpu.memory import AHEAD, prefetch, read, write, zeros
from samebits.runtime.cpu.registers import read_first

PARTS_PER_THREAD = 4
_LANES = 16  # each has a sum of its own

_KEYS = key_of(np.arange(WORDS_PER_PART, dtype=np.uint32))


class Checksums:
    def __init__(self, parts: Sequence[tuple[int, int]]) -> None:
        """Each part is an address, and a count of 32-bit words."""
        self._parts = np.array(parts, np.int64)
        self._sums = self._summed()

    def _summed(self) -> bytes:
        sums = np.empty((count := len(self._parts), _LANES), np.uint64)
        _sum_part((0,), count, team.threads_for(count, PARTS_PER_THREAD))(self._parts, _KEYS, sums)
        return sums.tobytes()

    def start_comparing(self) -> Callable[[], bool]:
        """What it returns says if they changed."""
        return lambda: self._summed() != self._sums


@team.shared
def _sum_part(_: Any, arrays: Any, index: int, scratch: int) -> None:
    (parts, keys, sums), narrow, wide = arrays[:3], zeros(np.uint32(0), _LANES), zeros(np.uint64(0), _LANES)
    address, count = read(np.int64(0), parts + 16 * index), read(np.int64(0), parts + 16 * index + 8)
    total = wide
    for place in range(0, count, _LANES):
        prefetch(address + 4 * place + AHEAD)
        words = read_first(narrow, address + 4 * place, count - place)
        total = add(total, multiply(add(wide, words), add(wide, read(narrow, keys + 4 * place))))
    write(sums + 8 * _LANES * index, total)
