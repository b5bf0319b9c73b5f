"""What a family's `torch` module is made of. Dynamo reads this file's code, so it keeps to plain Python."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

_NARROW = torch.float16, torch.bfloat16, torch.float32


class Binding(NamedTuple):
    """What an op in `torch.ops.samebits` needs besides its record."""

    # The result's shape and type, for sizes that may be symbolic. It takes the op's arguments by position,
    # and checks only what it needs: the kernel checks the rest, with its usual errors.
    fake: Callable[..., Any]
    # These two are for an op whose arguments or results are not quite its function's.
    # `traced(op, **arguments)` stands in for the function, and `kernel(function, **arguments)` runs the op.
    traced: Callable[..., Any] | None = None
    kernel: Callable[..., Any] | None = None
    as_given: tuple[str, ...] = ()  # options that `traced` gets as they came, and not as Python's numbers
    waits: bool = False  # it may wait for the device, so a CUDA graph cannot hold it


def as_tensor(value: Any) -> Tensor:
    return value if isinstance(value, Tensor) else torch.from_numpy(np.array(value))  # NumPy keeps 64 bits


def shape_of(name: str, tensor: Tensor, *dimensions: int) -> torch.Size:
    if tensor.ndim not in dimensions:
        raise ValueError(
            f"{name} must have {' or '.join(map(str, dimensions))} dimensions, got {tuple(tensor.shape)}"
        )
    return tensor.shape


def arithmetic_type(*tensors: Tensor) -> torch.dtype:
    return torch.float32 if all(each.dtype in _NARROW for each in tensors) else torch.float64


def fake_gradient(_grad: Tensor, source: Tensor, *_: Any) -> Tensor:
    return source.new_empty(source.shape)
