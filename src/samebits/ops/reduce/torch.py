"""`reduce` in `torch.ops.samebits`."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from samebits.core.arrays import type_name
from samebits.ops.reduce.params import DEPTHS, OPERATIONS, default_type
from samebits.runtime.bindings import Binding, shape_of


def _fake(src: Tensor, dim: int, op: str = "sum", dtype: torch.dtype | None = None) -> Tensor:
    shape = [1 if axis == dim else size for axis, size in enumerate(shape_of("src", src, 2, 3))]
    return src.new_empty(shape, dtype=dtype or getattr(torch, default_type(type_name(src.dtype), op)))


def _traced(
    call: Callable[..., Tensor], src: Tensor, dim: int, op: Any, dtype: Any, out: Tensor | None
) -> Tensor:
    if isinstance(op, int) and 0 <= op < len(OPERATIONS):
        op = OPERATIONS[op]
    if isinstance(dtype, (int, np.integer)):
        dtype = None if dtype == -1 else DEPTHS[dtype]
    if dtype is None:
        dtype = None if out is None else out.dtype
    elif not isinstance(dtype, torch.dtype):
        dtype = getattr(torch, dtype if isinstance(dtype, str) else np.dtype(dtype).name)
    result = call(src=src, dim=dim, op=op, dtype=dtype)
    if out is not None and (out.dtype != result.dtype or out.shape != result.shape):
        raise ValueError("out must have the shape and the type of the result")
    return result if out is None else out.copy_(result)


BINDINGS = {"reduce": Binding(_fake, _traced, as_given=("dtype", "out"))}
