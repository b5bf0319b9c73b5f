"""The one way a kernel is compiled and started. All use of private Triton and PyTorch names is here.

Triton's own `kernel[grid](...)` fuses multiplies into adds unless each call says otherwise, and spends
longer choosing a compiled variant than a small NMS takes to run.
"""

import threading
from collections.abc import Callable, Sequence
from typing import Any

import torch
import triton
from triton.compiler import ASTSource

OPTIONS = {"enable_fp_fusion": False}

_LOADING = threading.Lock()  # or one thread could launch a kernel that another is still loading
_NO_HOOKS = None, None, None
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
        self._interpreted = not isinstance(self.function, triton.JITFunction)  # TRITON_INTERPRET=1
        self._variants: dict[tuple[Any, ...], Any] = {}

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
        if self._interpreted:
            self.function[grid](*tensors, *integers, *constants)
            return
        device = tensors[0].get_device()
        if device != torch._C._cuda_getDevice():
            with torch.cuda.device(device):
                self.launch(grid, warps, tensors, integers, constants, registers)
            return
        dtypes = [tensor.dtype for tensor in tensors]
        key = (device, warps, registers, constants, *dtypes)
        variant = self._variants.get(key)
        if variant is None:
            with _LOADING:
                if key not in self._variants:
                    compiled = self.compile(warps, dtypes, integers, constants, registers)
                    self._variants[key] = compiled.run, compiled  # reading `run` loads the code
            variant = self._variants[key]
        run, compiled = variant
        stream = torch._C._cuda_getCurrentRawStream(device)
        arguments = *[tensor.data_ptr() for tensor in tensors], *integers, *constants
        run(*grid, 1, stream, compiled.function, compiled.packed_metadata, *_NO_HOOKS, *arguments)

    def compile(
        self,
        warps: int,
        dtypes: Sequence[torch.dtype],
        integers: Sequence[int | tuple[int, ...]],
        constants: tuple[Any, ...],
        registers: int | None,
        target: Any = None,
    ) -> Any:
        """Compile for `target`, or for the current device. Of `integers`, only the form counts."""
        names = self.function.arg_names
        types = [
            *map(_POINTER_TYPES.get, dtypes),
            *map(_integer_type, integers),
            *["constexpr"] * len(constants),
        ]
        values = dict(zip(names[len(dtypes) + len(integers) :], constants, strict=True))
        source = ASTSource(self.function, dict(zip(names, types, strict=True)), values)
        return triton.compile(source, target, {**OPTIONS, "num_warps": warps, "maxnreg": registers})


def _integer_type(value: int | tuple[int, ...]) -> Any:
    if not isinstance(value, tuple):
        return "i64"
    return getattr(value, "_make", tuple)(["i64"] * len(value))  # a named tuple keeps its names in the kernel


def blocks(size: int, block: int) -> int:
    """How many blocks cover `size`. `triton.cdiv` takes microseconds."""
    return (size + block - 1) // block
