"""Shields our work from a flush-to-zero mode that another library left on."""

import functools
import struct
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from samebits.runtime.forking import load

P = ParamSpec("P")
R = TypeVar("R")

# From bits, because a literal would be parsed as 0 if the mode were on during import.
SUBNORMAL: float = struct.unpack("<d", struct.pack("<q", 1))[0]


def keeps_subnormals(function: Callable[P, R]) -> Callable[P, R]:
    """Run `function` with the calling thread's flush modes off, and restore them afterwards."""

    @functools.wraps(function)
    def shielded(*args: P.args, **kwargs: P.kwargs) -> R:
        if SUBNORMAL + SUBNORMAL > 0:
            return function(*args, **kwargs)
        float_mode = load("samebits.runtime.cpu.float_mode")
        mode = float_mode.stop_flushing()
        try:
            return function(*args, **kwargs)
        finally:
            float_mode.restore(mode)

    return shielded
