"""Picks a family's back end for the device that the arrays are on."""

import functools
from collections.abc import Callable
from types import ModuleType

from samebits.core.gpus import require_usable
from samebits.core.operands import Operand, same_device
from samebits.runtime.forking import load


def backends_of(family: str) -> Callable[[tuple[Operand, ...]], ModuleType]:
    """Each is imported on first use, since it loads Numba or Triton."""

    @functools.cache
    def cpu() -> ModuleType:
        return load(f"{family}.cpu.backend")

    @functools.cache
    def cuda(device: object) -> ModuleType:
        require_usable(device)
        return load(f"{family}.cuda.backend")

    def backend_for(operands: tuple[Operand, ...]) -> ModuleType:
        gpu = operands[0].gpu
        for other in operands:
            if other.gpu != gpu:
                same_device(operands)
        return cpu() if gpu is None else cuda(gpu)

    return backend_for
