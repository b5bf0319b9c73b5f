"""Frees what a function allocates. Views and variables count no references, so inner loops pay nothing.

Each place in the code that gets a new array holds it until that place is reached again, or the function
returns. A loop with such a place holds the arrays that it carries into its next turn in the same way.
"""

from typing import Any

from numba import types
from numba.core import cgutils

from samebits.runtime.cpu.compiler.numba_parts import COUNTING
from samebits.runtime.cpu.compiler.values import MEMINFO, arrays_in

_MEMORY = types.MemInfoPointer(types.voidptr)


def retain(builder: Any, value: Any) -> None:
    for array in arrays_in(value):
        COUNTING.nrt.incref(builder, _MEMORY, builder.extract_value(array.llvm, MEMINFO))


class Holders:
    def __init__(self) -> None:
        self.slots: list[Any] = []

    def hold(self, builder: Any, value: Any) -> None:
        """Takes over one reference to each array in `value`."""
        for array in arrays_in(value):
            meminfo = builder.extract_value(array.llvm, MEMINFO)
            with builder.goto_entry_block():
                slot = builder.alloca(meminfo.type)
                builder.store(cgutils.get_null_value(meminfo.type), slot)
            COUNTING.nrt.decref(builder, _MEMORY, builder.load(slot))
            builder.store(meminfo, slot)
            self.slots.append(slot)

    def release(self, builder: Any) -> None:
        for slot in self.slots:
            COUNTING.nrt.decref(builder, _MEMORY, builder.load(slot))
