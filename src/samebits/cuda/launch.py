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
    """A Triton kernel whose parameters are tensors, then int64 values, then compile-time constants.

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
        integers: Sequence[int],
        constants: tuple[Any, ...],
    ) -> None:
        """Run on the device of the tensors, in the caller's current stream for it."""
        if self._interpreted:
            self.function[grid](*tensors, *integers, *constants)
            return
        device = tensors[0].get_device()
        if device != torch._C._cuda_getDevice():
            with torch.cuda.device(device):
                self.launch(grid, warps, tensors, integers, constants)
            return
        dtypes = [tensor.dtype for tensor in tensors]
        key = (device, warps, constants, *dtypes)
        variant = self._variants.get(key)
        if variant is None:
            with _LOADING:
                if key not in self._variants:
                    compiled = self.compile(warps, dtypes, constants)
                    self._variants[key] = compiled.run, compiled  # reading `run` loads the code
            variant = self._variants[key]
        run, compiled = variant
        stream = torch._C._cuda_getCurrentRawStream(device)
        arguments = *[tensor.data_ptr() for tensor in tensors], *integers, *constants
        run(*grid, 1, stream, compiled.function, compiled.packed_metadata, *_NO_HOOKS, *arguments)

    def compile(
        self, warps: int, dtypes: Sequence[torch.dtype], constants: tuple[Any, ...], target: Any = None
    ) -> Any:
        """Compile for `target`, or for the current device."""
        names = self.function.arg_names
        integers = len(names) - len(dtypes) - len(constants)
        types = (
            [_POINTER_TYPES[dtype] for dtype in dtypes] + ["i64"] * integers + ["constexpr"] * len(constants)
        )
        values = dict(zip(names[len(dtypes) + integers :], constants, strict=True))
        source = ASTSource(self.function, dict(zip(names, types, strict=True)), values)
        return triton.compile(source, target, {**OPTIONS, "num_warps": warps})


def blocks(size: int, block: int) -> int:
    """How many blocks cover `size`. `triton.cdiv` takes microseconds."""
    return (size + block - 1) // block
