"""The one way a kernel is started.

Triton's own `kernel[grid](...)` fuses multiplies into adds unless each call says otherwise, and spends
longer choosing a compiled variant than a small NMS takes to run.
"""

import contextlib
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
import triton

from samebits.runtime.cuda import compiler, driver

INTERPRETED = triton.knobs.runtime.interpret

_COMPILING = threading.Lock()  # so that threads which need one variant compile it once
_rehearsal = threading.local()


@contextlib.contextmanager
def rehearsing(capability: int) -> Iterator[None]:
    """Meanwhile, a launch on CPU tensors only compiles the kernel for such a GPU, into Triton's cache."""
    _rehearsal.capability = capability
    try:
        yield
    finally:
        del _rehearsal.capability


class Kernel:
    """A Triton kernel whose parameters are tensors, then int64 values or tuples of them, then constants.

    There are no float parameters, which Triton would round to float32: pass a float's bits.
    """

    def __init__(self, function: Callable[..., None]) -> None:
        self.function = triton.jit(function)
        self._variants: dict[tuple[Any, ...], driver.Start] = {}

    def launch(
        self,
        grid: tuple[int, int],
        warps: int,
        tensors: Sequence[torch.Tensor],
        integers: Sequence[int | tuple[int, ...]],
        constants: tuple[Any, ...],
        registers: int | None = None,
    ) -> None:
        """Run on the device of the tensors, in the caller's current stream for it.

        Left alone, the assembler saves registers by waiting for each load before it starts the next. A kernel
        that must keep many in flight names the `registers` that a thread may use.
        """
        if INTERPRETED:
            self.function[grid](*tensors, *integers, *constants)
            return
        device = tensors[0].get_device()
        if device < 0:
            dtypes = [tensor.dtype for tensor in tensors]
            compiler.build(
                self.function, warps, dtypes, integers, constants, registers, _rehearsal.capability
            )
            return
        if device != driver.current_device():
            with torch.cuda.device(device):
                self.launch(grid, warps, tensors, integers, constants, registers)
            return
        form: list[Any] = [device, warps, registers, constants]
        values = []
        for tensor in tensors:
            form.append(tensor.dtype)
            values.append(tensor.data_ptr())
        for each in integers:
            if isinstance(each, tuple):
                values += each
            else:
                values.append(each)
        start = self._variants.get(key := tuple(form))
        if start is None:
            with _COMPILING:
                if key not in self._variants:
                    major, minor = torch.cuda.get_device_capability(device)
                    built = compiler.build(
                        self.function, warps, form[4:], integers, constants, registers, 10 * major + minor
                    )
                    self._variants[key] = driver.load(
                        device,
                        built.kernel,
                        built.name,
                        32 * built.metadata.num_warps,
                        built.metadata.shared,
                        len(values),
                    )
            start = self._variants[key]
        start(grid, values)


def blocks(size: int, block: int) -> int:
    """How many blocks cover `size`. `triton.cdiv` takes microseconds."""
    return (size + block - 1) // block
