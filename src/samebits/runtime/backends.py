"""Picks a family's back end for the device that the arrays are on."""

import functools
import importlib
from collections.abc import Callable
from types import ModuleType

from samebits.core.arrays import require_cuda_extra
from samebits.core.operands import Operand, same_device


def backends_of(family: str) -> Callable[[tuple[Operand, ...]], ModuleType]:
    """Each is imported on first use, since it loads Numba or Triton."""

    @functools.cache
    def cpu() -> ModuleType:
        return importlib.import_module(f"{family}.cpu.backend")

    @functools.cache
    def cuda() -> ModuleType:
        require_cuda_extra()
        return importlib.import_module(f"{family}.cuda.backend")

    def backend_for(operands: tuple[Operand, ...]) -> ModuleType:
        gpu = operands[0].gpu
        for other in operands:
            if other.gpu != gpu:
                same_device(operands)
        return cpu() if gpu is None else cuda()

    return backend_for
