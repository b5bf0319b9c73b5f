"""Changes of type. Only those from floats to integers differ between devices, where a value does not fit."""

from typing import Any

import torch
from torch import Tensor

from samebits.core.arrays import NUMBERS, type_name
from samebits.torch.mode.refusals import RefusalError
from samebits.torch.mode.rules.operands import NARROW, Value, widened
from samebits.torch.mode.rules.table import rule

REAL = frozenset(getattr(torch, name) for name in NUMBERS | {"bool"})
INTEGERS = frozenset(dtype for dtype in REAL if not dtype.is_floating_point) - {torch.bool}


def cast(x: Tensor, dtype: torch.dtype | None) -> Tensor:
    return x if dtype is None else _castable(x, dtype).to(dtype)


def _castable(x: Tensor, dtype: torch.dtype) -> Tensor:
    """With the values that the cast is to give, in a type from which every device gives them."""
    if dtype not in REAL:
        raise RefusalError(
            f"it makes {type_name(dtype)}. Use floats of 16 bits or more, integers or booleans"
        )
    if dtype in NARROW and x.dtype is torch.float64:
        return x.float()
    if dtype not in INTEGERS or not x.is_floating_point():
        return x
    if x.is_cpu and x.numel() and _fits(x, dtype):  # on a GPU, asking would mean waiting
        return x
    wide = torch.int32 if dtype.itemsize < 4 or dtype is torch.int32 else torch.int64
    x, limits = widened(x), torch.iinfo(wide)
    is_above = x >= -float(limits.min)
    return (
        x.nan_to_num(0.0)
        .clamp_min(limits.min)
        .masked_fill(is_above, 0)
        .to(wide)
        .masked_fill(is_above, limits.max)
    )


def _fits(x: Tensor, dtype: torch.dtype) -> bool:
    least, greatest = x.aminmax()
    return torch.iinfo(dtype).min <= least.item() and greatest.item() <= min(torch.iinfo(dtype).max, 2**62)


@rule("_to_copy", is_copy=True)
def copy_as(x: Value, *, dtype: torch.dtype | None = None, **options: Any) -> Tensor:
    source = _castable(x, dtype) if isinstance(x, Tensor) and dtype is not None else x
    return torch.ops.aten._to_copy.default(source, dtype=dtype, **options)


def _overwrite(x: Tensor, source: Value, non_blocking: bool = False) -> Tensor:
    if isinstance(source, Tensor) and source.dtype is not x.dtype:
        source = _castable(source, x.dtype)
    return x.copy_(source, non_blocking)  # type: ignore[arg-type]


@rule("copy", in_place=_overwrite, is_copy=True)
def overwritten(x: Tensor, source: Value, non_blocking: bool = False) -> Tensor:
    return _overwrite(torch.empty_like(x), source, non_blocking)
