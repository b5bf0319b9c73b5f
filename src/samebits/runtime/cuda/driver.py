"""The few calls of NVIDIA's driver that load a kernel, start it and wait for it.

Triton's own launcher costs microseconds more for each call, and needs a C compiler.
"""

import ctypes
import functools
import struct
import threading
from collections.abc import Callable
from typing import Any

import torch

MAX_PARAMETERS = 512
SCRATCH_PARAMETERS = 2  # Triton adds these to every kernel, and none of ours reads them

Start = Callable[[tuple[int, int], list[int]], None]
"""Takes a grid and the parameters, and starts a kernel in the current stream."""

Restart = Callable[..., None]
"""Takes only the addresses of the tensors."""

# A build of PyTorch without CUDA has neither, and can run only the interpreter.
current_device: Any = getattr(torch._C, "_cuda_getDevice", None)
_stream_of: Any = getattr(torch._C, "_cuda_getCurrentRawStream", None)

_CONFIG = "7IP16x"  # CUlaunchConfig: grid, block, shared bytes, stream, and no attributes
_NO_CONTEXT, _OUT_OF_MEMORY = 201, 2
_MAX_DYNAMIC_SHARED_BYTES = 8
_PORTABLE_AND_MAPPED = 3
_NON_BLOCKING = 1


def _new_parts(parameters: int) -> tuple[Any, Any]:
    """Memory for a configuration and then the parameters, and the address of each of those."""
    start = struct.calcsize(_CONFIG)
    memory = (ctypes.c_char * (start + 8 * parameters))()
    first = ctypes.addressof(memory) + start
    return memory, (ctypes.c_void_p * parameters)(*range(first, first + 8 * parameters, 8))


class _Staging(threading.local):
    """Where a thread lays out a launch. The driver has copied it by the time the call returns."""

    def __init__(self) -> None:
        self.parts = _new_parts(MAX_PARAMETERS)


_staging = _Staging()


@functools.cache
def _library() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")


def _call(device: int, name: str, *arguments: Any) -> None:
    status = getattr(_library(), name)(*arguments)
    if status == _NO_CONTEXT:  # a thread that has not used the device yet
        context = ctypes.c_void_p()
        _library().cuDevicePrimaryCtxRetain(ctypes.byref(context), device)
        _library().cuCtxSetCurrent(context)
        status = getattr(_library(), name)(*arguments)
    if status:
        text = ctypes.c_char_p()
        _library().cuGetErrorString(status, ctypes.byref(text))
        kind = torch.OutOfMemoryError if status == _OUT_OF_MEMORY else RuntimeError
        raise kind(f"CUDA error in {name}: {(text.value or b'unknown').decode()}")


def load(device: int, code: bytes, name: str, threads: int, shared_bytes: int, parameters: int) -> Start:
    """`device` is the current one, and must be whenever the kernel is started. Each parameter has 64 bits."""
    module, function = ctypes.c_void_p(), ctypes.c_void_p()
    _call(device, "cuModuleLoadData", ctypes.byref(module), code)
    _call(device, "cuModuleGetFunction", ctypes.byref(function), module, name.encode())
    _call(device, "cuFuncSetAttribute", function, _MAX_DYNAMIC_SHARED_BYTES, shared_bytes)
    pack, launch = struct.Struct(f"{_CONFIG}{parameters}q").pack_into, _library().cuLaunchKernelEx

    def start(grid: tuple[int, int], values: list[int]) -> None:
        memory, addresses = _staging.parts
        pack(memory, 0, grid[0], grid[1], 1, threads, 1, 1, shared_bytes, _stream_of(device), *values)
        if launch(memory, function, addresses, None):  # then nothing was started
            _call(device, "cuLaunchKernelEx", memory, function, addresses, None)

    start.loaded = device, function, threads, shared_bytes  # type: ignore[attr-defined]
    return start


def settled(start: Start, grid: tuple[int, int], tensors: int, integers: list[int]) -> Restart:
    """`start` with its grid and integers laid out once, in memory that each calling thread has for it."""
    device, function, threads, shared_bytes = start.loaded  # type: ignore[attr-defined]
    count, launch, own = (
        tensors + len(integers) + SCRATCH_PARAMETERS,
        _library().cuLaunchKernelEx,
        threading.local(),
    )
    first, stream_at = struct.calcsize(_CONFIG), struct.calcsize("7I0P")
    pack = struct.Struct(f"P16x{tensors}q").pack_into

    def restart(*pointers: int) -> None:
        try:
            memory, addresses = own.parts
        except AttributeError:
            own.parts = memory, addresses = _new_parts(count)
            struct.pack_into("7I", memory, 0, *grid, 1, threads, 1, 1, shared_bytes)
            struct.pack_into(f"{len(integers)}q", memory, first + 8 * tensors, *integers)
        pack(memory, stream_at, _stream_of(device), *pointers)
        if launch(memory, function, addresses, None):
            _call(device, "cuLaunchKernelEx", memory, function, addresses, None)

    return restart


def clear(device: int, size: int, address: int) -> None:
    """Zero `size` bytes, in the current stream of the current device."""
    stream = ctypes.c_void_p(_stream_of(device))
    _call(device, "cuMemsetD8Async", ctypes.c_void_p(address), 0, ctypes.c_size_t(size), stream)


def wait(device: int) -> None:
    """For the current stream of any device."""
    if device == current_device():
        _call(device, "cuStreamSynchronize", ctypes.c_void_p(_stream_of(device)))
    else:
        torch.cuda.current_stream(device).synchronize()


def new_stream(device: int) -> torch.cuda.Stream:
    """One that nobody else has, unlike PyTorch's, which it hands out in turn. It is never freed."""
    stream = ctypes.c_void_p()
    with torch.cuda.device(device):
        _call(device, "cuStreamCreate", ctypes.byref(stream), _NON_BLOCKING)
    return torch.cuda.get_stream_from_external(stream.value or 0, device)


def new_host_word(device: int) -> ctypes.c_int64:
    """One that kernels on any device can write at its own address. It is never freed."""
    address = ctypes.c_void_p()
    _call(device, "cuMemHostAlloc", ctypes.byref(address), ctypes.c_size_t(8), _PORTABLE_AND_MAPPED)
    return ctypes.c_int64.from_address(address.value or 0)
