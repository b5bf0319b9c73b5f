"""Calls an operator on the arrays of CuPy, JAX or any other library that has DLPack. No data is copied."""

import contextlib
import inspect
import sys
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from samebits.core.arrays import is_foreign, is_tensor, unlisted
from samebits.core.gpus import require_cuda_extra

_CPU, _CUDA = 1, 2  # DLPack's device types


def call_through_dlpack(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    arrays = [leaf for leaf in unlisted([*args, *kwargs.values()]) if getattr(leaf, "ndim", 1)]
    foreign = list(filter(is_foreign, arrays))
    for array in foreign:
        _check(function.__name__, array)
    out = kwargs.get("out")
    if _is_jax(out):
        raise TypeError("out must be writable, and a JAX array never is")

    on_gpu = [array for array in foreign if array.__dlpack_device__()[0] == _CUDA]
    with _in_stream_order(on_gpu[0]) if on_gpu else contextlib.nullcontext():
        # These hold the memory until the stream's order is settled.
        borrowed, options = (
            _mapped(_borrowed, args),
            {key: _mapped(_borrowed, each) for key, each in kwargs.items()},
        )
        result = function(*borrowed, **options)
        if out is not None:
            return out
        if not foreign or any(map(is_tensor, arrays)):
            return result
        return _mapped(lambda each: _returned(function, each, (on_gpu or foreign)[0]), result)


def _mapped(change: Callable[[Any], Any], value: Any) -> Any:
    if isinstance(value, (list, tuple)):
        return getattr(value, "_make", type(value))([_mapped(change, each) for each in value])
    return change(value)


def _is_jax(array: Any) -> bool:
    jax = sys.modules.get("jax")
    return jax is not None and isinstance(array, jax.Array)


def _is_cupy(array: Any) -> bool:
    cupy = sys.modules.get("cupy")
    return cupy is not None and isinstance(array, cupy.ndarray)


def _check(name: str, array: Any) -> None:
    if _is_jax(array) and isinstance(array, sys.modules["jax"].core.Tracer):
        raise TypeError(
            f"samebits.{name} cannot be traced by jax.jit, jax.grad or jax.vmap. Call it outside of them, on "
            "their results, or through jax.pure_callback, which needs the shapes of its results"
        )
    if (kind := array.__dlpack_device__()[0]) not in (_CPU, _CUDA):
        raise ValueError(f"arrays must be in CPU or plain CUDA memory, got DLPack's device type {kind!r}")


@contextlib.contextmanager
def _in_stream_order(array: Any) -> Iterator[None]:
    """DLPack orders the work that writes an array, but not the reuse of its memory once it is dropped."""
    require_cuda_extra()
    torch, index = sys.modules["torch"], array.__dlpack_device__()[1]
    with torch.cuda.device(index):
        if _is_cupy(array):  # in its own stream, the two allocators need no other order
            address = sys.modules["cupy"].cuda.get_current_stream(index).ptr
            stream = (
                torch.cuda.ExternalStream(address, index) if address else torch.cuda.default_stream(index)
            )
            with torch.cuda.stream(stream):
                yield
        else:
            try:
                yield
            finally:
                torch.cuda.current_stream().synchronize()


def _borrowed(array: Any) -> Any:
    if not is_foreign(array) or not getattr(array, "ndim", 1):
        return array
    if array.__dlpack_device__()[0] == _CPU and "bfloat16" not in str(getattr(array, "dtype", "")):
        return np.from_dlpack(array)
    from torch.utils.dlpack import from_dlpack

    if _is_cupy(array) and min(array.strides) < 0:  # a tensor cannot run backwards
        array = array.copy()
    return from_dlpack(array)


def _returned(function: Callable[..., Any], result: Any, like: Any) -> Any:
    """In the library of `like`, if that has a way in."""
    if _is_cupy(like):
        return sys.modules["cupy"].from_dlpack(result)
    if not hasattr(like, "__array_namespace__"):
        return result
    returned = like.__array_namespace__().from_dlpack(result)
    narrowed = _is_jax(like) and returned.dtype.itemsize < result.itemsize
    if narrowed and "dtype" in inspect.signature(function).parameters:  # the caller can choose another
        raise TypeError(
            "JAX would cut this 64-bit result to 32: pass a narrower dtype, or turn jax_enable_x64 on"
        )
    return returned
