"""Tells whether some memory still holds what it did."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from samebits.formulas.checksum import WORDS_PER_PART, key_of
from samebits.runtime.cpu import team
from samebits.runtime.cpu.memory import read, write

PARTS_PER_THREAD = 4

_KEYS = key_of(np.arange(WORDS_PER_PART, dtype=np.uint32))


class Checksums:
    def __init__(self, parts: Sequence[tuple[int, int]]) -> None:
        """Each part is an address, and a count of 32-bit words."""
        self._parts = np.array(parts, np.int64)
        self._sums = self._summed()

    def _summed(self) -> bytes:
        sums = np.empty(count := len(self._parts), np.uint64)
        _sum_part((0,), count, team.threads_for(count, PARTS_PER_THREAD))(self._parts, _KEYS, sums)
        return sums.tobytes()

    def start_comparing(self) -> Callable[[], bool]:
        """What it returns says if they changed."""
        return lambda: self._summed() != self._sums


@team.shared
def _sum_part(_: Any, arrays: Any, index: int, scratch: int) -> None:
    (parts, keys, sums), word, total = arrays[:3], np.uint32(0), np.uint64(0)
    address = read(np.int64(0), parts + 16 * index)
    for place in range(read(np.int64(0), parts + 16 * index + 8)):
        total += np.uint64(read(word, address + 4 * place)) * np.uint64(read(word, keys + 4 * place))
    write(sums + 8 * index, total)
