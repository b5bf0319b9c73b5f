"""The one way a kernel is compiled and started.

Triton's own `kernel[grid](...)` fuses multiplies into adds unless each call says otherwise, and spends
longer choosing a compiled variant than a small NMS takes to run.
"""

import threading
from collections.abc import Callable, Sequence
from typing import Any

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from samebits.runtime.cuda import driver

OPTIONS = {"enable_fp_fusion": False}
INTERPRETED = triton.knobs.runtime.interpret

_COMPILING = threading.Lock()  # so that threads which need one variant compile it once
_POINTER_TYPES = {
    torch.bool: "*i1",
    torch.bfloat16: "*bf16",
    **{getattr(torch, f"float{bits}"): f"*fp{bits}" for bits in (16, 32, 64)},
    **{getattr(torch, f"int{bits}"): f"*i{bits}" for bits in (8, 16, 32, 64)},
    **{getattr(torch, f"uint{bits}"): f"*u{bits}" for bits in (8, 16, 32, 64)},
}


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
                    built = self.compile(warps, form[4:], integers, constants, registers, 10 * major + minor)
                    self._variants[key] = driver.load(
                        device, built.kernel, built.name, 32 * warps, built.metadata.shared, len(values)
                    )
            start = self._variants[key]
        start(grid, values)

    def compile(
        self,
        warps: int,
        dtypes: Sequence[torch.dtype],
        integers: Sequence[int | tuple[int, ...]],
        constants: tuple[Any, ...],
        registers: int | None,
        capability: int,
    ) -> Any:
        """This needs no GPU. Of `integers`, only the form counts."""
        names = self.function.arg_names
        types = [
            *map(_POINTER_TYPES.get, dtypes),
            *map(_integer_type, integers),
            *["constexpr"] * len(constants),
        ]
        values = dict(zip(names[len(dtypes) + len(integers) :], constants, strict=True))
        source = ASTSource(self.function, dict(zip(names, types, strict=True)), values)
        options = {**OPTIONS, "num_warps": warps, "maxnreg": registers}
        return triton.compile(source, GPUTarget("cuda", capability, 32), options)


def _integer_type(value: int | tuple[int, ...]) -> Any:
    if not isinstance(value, tuple):
        return "i64"
    return getattr(value, "_make", tuple)(["i64"] * len(value))  # a named tuple keeps its names in the kernel


def blocks(size: int, block: int) -> int:
    """How many blocks cover `size`. `triton.cdiv` takes microseconds."""
    return (size + block - 1) // block
