"""Tells whether some GPU memory still holds what it did, with one launch."""

from collections.abc import Callable, Sequence

import torch
import triton.language as tl

from samebits.formulas import checksum
from samebits.runtime.cuda.formulas import compiled
from samebits.runtime.cuda.launch import INTERPRETED, Kernel, Launch

BLOCK = 4096

_key_of = compiled(checksum.key_of)


class Checksums:
    def __init__(self, parts: Sequence[tuple[int, int]], device: torch.device) -> None:
        """Each part is an address, and a count of 32-bit words."""
        self._table = torch.tensor([(*part, 0) for part in parts], device=device)
        self._has_changed = torch.zeros(1, dtype=torch.int64, device="cpu", pin_memory=device.type == "cuda")
        self._flag = self._has_changed.numpy()
        noting, self._comparing = (
            Launch(_sum_parts, (len(parts), 1), 8, (each,), (BLOCK,)) for each in (0, 1)
        )
        noting(self._table, self._has_changed)

    def start_comparing(self) -> Callable[[], bool]:
        """What it returns waits for the comparison, and not for any later work, and says if they changed."""
        self._comparing(self._table, self._has_changed)
        done = None if INTERPRETED else torch.cuda.current_stream(self._table.device).record_event()

        def has_changed() -> bool:
            if done is not None:
                done.synchronize()
            return bool(self._flag[0])

        return has_changed


@Kernel
def _sum_parts(table: tl.tensor, has_changed: tl.tensor, compares: tl.tensor, BLOCK: tl.constexpr) -> None:
    row = table + 3 * tl.program_id(0)
    words, count = tl.load(row).to(tl.pointer_type(tl.uint32)), tl.load(row + 1).to(tl.int32)
    sums = tl.zeros((BLOCK,), tl.uint64)
    for first in range(0, count, BLOCK):
        place = first + tl.arange(0, BLOCK)
        key = _key_of(place.to(tl.uint32)).to(tl.uint32)
        sums += tl.load(words + place, place < count, 0).to(tl.uint64) * key.to(tl.uint64)
    total = tl.sum(sums).to(tl.int64)
    tl.store(has_changed, 1, (compares != 0) & (total != tl.load(row + 2)))
    tl.store(row + 2, total, compares == 0)
