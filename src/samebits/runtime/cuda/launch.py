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
from samebits.runtime.replay import WATCHER

INTERPRETED = triton.knobs.runtime.interpret

Integers = Sequence[int | tuple[int, ...]]

_address_of = torch.Tensor.data_ptr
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
        integers: Integers,
        constants: tuple[Any, ...],
        registers: int | None = None,
    ) -> None:
        """Run on the device of the tensors, in the caller's current stream for it.

        Left alone, the assembler saves registers by waiting for each load before it starts the next. A kernel
        that must keep many in flight names the `registers` that a thread may use.
        """
        if WATCHER.recording is not None:
            Launch(self, grid, warps, integers, constants, registers)(*tensors)
            return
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
        key = tuple(form)
        (self._variants.get(key) or self._variant(key, integers, len(values)))(grid, values)

    def loaded(
        self,
        warps: int,
        dtypes: Sequence[torch.dtype],
        integers: Integers,
        constants: tuple[Any, ...],
        registers: int | None = None,
    ) -> driver.Start:
        """A variant on the current device, which takes addresses and flat integers of the form given here."""
        count = len(dtypes) + sum(len(each) if isinstance(each, tuple) else 1 for each in integers)
        return self._variant((driver.current_device(), warps, registers, constants, *dtypes), integers, count)

    def _variant(self, key: tuple[Any, ...], integers: Integers, parameters: int) -> driver.Start:
        device, warps, registers, constants, *dtypes = key
        with _COMPILING:
            if key not in self._variants:
                major, minor = torch.cuda.get_device_capability(device)
                built = compiler.build(
                    self.function, warps, dtypes, integers, constants, registers, 10 * major + minor
                )
                threads = 32 * built.metadata.num_warps
                self._variants[key] = driver.load(
                    device, built.kernel, built.name, threads, built.metadata.shared, parameters
                )
        return self._variants[key]


class Launch:
    """A launch with all but its tensors settled, for a plan to keep. Their types are the same each time."""

    def __init__(
        self,
        kernel: Kernel,
        grid: tuple[int, int],
        warps: int,
        integers: Integers,
        constants: tuple[Any, ...],
        registers: int | None = None,
    ) -> None:
        self._arguments = kernel, grid, warps, integers, constants, registers
        self._starts: dict[int, driver.Restart] = {}

    def __call__(self, *tensors: torch.Tensor) -> None:
        device = tensors[0].get_device()
        start = self._starts.get(device)
        if start is not None and device == driver.current_device():
            start(*map(_address_of, tensors))
        else:
            start = self._launch_slowly(device, tensors)
        if WATCHER.recording is not None:
            WATCHER.recording.launched(tensors, start)

    def _launch_slowly(self, device: int, tensors: Sequence[torch.Tensor]) -> driver.Restart | None:
        """Returns the quick way, if there is one for the current device."""
        kernel, grid, warps, integers, constants, registers = self._arguments
        recording, WATCHER.recording = WATCHER.recording, None  # the caller notes this launch
        try:
            kernel.launch(grid, warps, tensors, integers, constants, registers)
        finally:
            WATCHER.recording = recording
        variant = kernel._variants.get(
            (device, warps, registers, constants, *(each.dtype for each in tensors))
        )
        if variant is None or device != driver.current_device():
            return None
        values = [value for each in integers for value in (each if isinstance(each, tuple) else [each])]
        self._starts[device] = driver.settled(variant, grid, len(tensors), values)
        return self._starts[device]


def blocks(size: int, block: int) -> int:
    """How many blocks cover `size`. `triton.cdiv` takes microseconds."""
    return (size + block - 1) // block
