"""Takes arrays in from their library, and hands results back."""

import functools
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import numpy as np

from samebits.core.arrays import FLOATS, NUMBERS, ArrayLike, is_foreign, type_name
from samebits.core.errors import ForeignArrayError, TensorWithoutValuesError
from samebits.core.host_memory import as_tensor, borrowed, new_for_tensor
from samebits.core.narrowing import narrow, widen_bfloat16
from samebits.core.options import box_columns


@dataclass(slots=True)  # twice as quick to make as a named tuple, which a small call notices
class Operand:
    name: str
    data: Any  # a NumPy array on the CPU, a tensor on a GPU
    dtype: str
    gpu: Any  # a torch.device, or None on the CPU
    is_tensor: bool


def receive(name: str, value: ArrayLike, dtypes: frozenset[str] = NUMBERS) -> Operand:
    """Check the argument called `name`, without copying its data where that can be avoided."""
    if type(value) is not np.ndarray:
        torch = sys.modules.get("torch")  # whoever holds a tensor has imported it
        if torch is not None and isinstance(value, torch.Tensor):
            return _receive_tensor(torch, name, value, dtypes)
        value = to_numpy(name, value)
    return Operand(name, value, _checked_dtype(name, value.dtype, dtypes), None, False)


def receive_boxes(name: str, value: ArrayLike, fmt: str = "xyxy", *, batched: bool = False) -> Operand:
    boxes = receive(name, value)
    shape, columns = boxes.data.shape, box_columns(fmt)
    if (len(shape) == 2 or (batched and len(shape) > 2)) and shape[-1] == columns:
        return boxes
    if shape == (0,):  # what a list of no boxes turns into
        boxes.data = boxes.data.reshape(0, columns)
        return boxes
    due = f"({'..., ' if batched else ''}N, {columns}){'' if fmt == 'xyxy' else f' for fmt={fmt!r}'}"
    hint = ". Rotated boxes need their fmt" if columns == 4 and shape[1:][-1:] in ((5,), (8,)) else ""
    raise ValueError(f"{name} must have shape {due}, got {tuple(shape)}{hint}")


def check_shape(operand: Operand, due: tuple[int, ...], other: Operand) -> None:
    if operand.data.shape != due:
        raise ValueError(
            f"{operand.name} must have shape {due} to go with {other.name} of shape "
            f"{tuple(other.data.shape)}, got {tuple(operand.data.shape)}"
        )


def same_device(operands: tuple[Operand, ...]) -> None:
    first = operands[0]
    for other in operands:
        if other.gpu != first.gpu:
            raise ValueError(
                f"{first.name} and {other.name} must be on the same device, "
                f"got {first.gpu or 'cpu'} and {other.gpu or 'cpu'}"
            )


def deliver(result: Any, operands: tuple[Operand, ...], dtype: str | None = None) -> Any:
    """Return `result` as a tensor if any operand came as one. A CPU result is rounded to `dtype` first."""
    if operands[0].gpu is not None:
        return result
    rounds = dtype is not None and (dtype == "bfloat16" or result.dtype != dtype)
    for operand in operands:
        if operand.is_tensor:
            tensor = as_tensor(narrow(result, str(dtype), new_for_tensor) if rounds else result)
            return tensor.view(sys.modules["torch"].bfloat16) if dtype == "bfloat16" else tensor
    return narrow(result, str(dtype)) if rounds else result


def given(value: ArrayLike, operand: Operand) -> Any:
    """The tensor that `operand` was made of, which autograd knows. Any other `value` as a NumPy array."""
    return value if operand.is_tensor else operand.data


def tracks_gradient(values: Sequence[object]) -> bool:
    for value in values:
        if getattr(value, "requires_grad", False):
            return sys.modules["torch"].is_grad_enabled()
    return False


def _receive_tensor(torch: ModuleType, name: str, tensor: Any, dtypes: frozenset[str]) -> Operand:
    dtype = _checked_dtype(name, tensor.dtype, dtypes)
    if tensor.layout is not torch.strided or tensor.is_nested:
        raise TypeError(f"{name} must be a dense tensor, got a sparse or nested one")
    is_cuda = tensor.is_cuda
    if not (is_cuda or tensor.is_cpu):
        raise ValueError(f"{name} must be on the CPU or a CUDA device, got {tensor.device}")
    try:
        is_fake = type(tensor) is not torch.Tensor and isinstance(tensor, torch._subclasses.FakeTensor)
        is_missing = is_fake or (not tensor.data_ptr() and tensor.numel())
    except RuntimeError:
        is_missing = True
    if is_missing:
        tensor = _with_memory(name, tensor)
    if tensor.is_neg():  # a view whose memory holds the negated values
        tensor = tensor.resolve_neg()
    if is_cuda:
        return Operand(name, tensor, dtype, tensor.device, True)
    if dtype == "bfloat16":  # NumPy has none
        return Operand(name, widen_bfloat16(borrowed(tensor.view(torch.int16))), dtype, None, True)
    return Operand(name, borrowed(tensor), dtype, None, True)


def _with_memory(name: str, tensor: Any) -> Any:
    if tensor._is_zerotensor():  # autograd's way to say that a gradient is 0
        return tensor.clone()
    if tensor._python_dispatch:
        raise TensorWithoutValuesError(f"{name} must hold its own values, got a {type(tensor).__name__}")
    raise TypeError(
        f"{name} must hold its own values, and under vmap or another transform of torch.func it does not. "
        "Call samebits outside the transform"
    )


def to_numpy(name: str, value: object) -> np.ndarray:
    if isinstance(value, getattr(sys.modules.get("numpy.ma"), "MaskedArray", ())):  # which loads on first use
        raise TypeError(f"{name} must not be a masked array: fill or drop the masked rows first")
    if not isinstance(value, (list, tuple, np.ndarray)):
        raise (ForeignArrayError if is_foreign(value) else TypeError)(
            f"{name} must be a NumPy array, a PyTorch tensor or a list, or else have DLPack and a dimension, "
            f"got {type(value).__name__}"
        )
    try:
        return np.asarray(value)
    except (ValueError, TypeError, RuntimeError) as error:
        raise ValueError(f"{name} must be a rectangular list of numbers: {error}") from None


@functools.lru_cache(maxsize=256)  # NumPy takes over a microsecond to spell a name
def _checked_dtype(name: str, dtype: object, allowed: frozenset[str]) -> str:
    dtype_name = type_name(dtype)
    if dtype_name not in allowed:
        kinds = ["float16", "bfloat16", "float32", "float64"]
        kinds += ["integers"] if allowed >= NUMBERS else sorted(allowed - FLOATS)
        raise TypeError(f"{name} must hold {', '.join(kinds[:-1])} or {kinds[-1]}, got {dtype_name}")
    return dtype_name
