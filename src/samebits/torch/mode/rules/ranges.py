"""Evenly spaced numbers: each is worked out alone in float64, and then rounded."""

import math
from typing import Any

import torch
from torch import Tensor

from samebits.torch.mode.rules.casts import cast
from samebits.torch.mode.rules.functions import power
from samebits.torch.mode.rules.operands import Number, Value
from samebits.torch.mode.rules.table import rule


@rule("arange")
def arange(*bounds: Number, dtype: torch.dtype | None = None, **options: Any) -> Tensor:
    are_whole = not any(isinstance(each, float) for each in bounds)
    dtype = dtype or (torch.int64 if are_whole else torch.get_default_dtype())
    if not dtype.is_floating_point:
        return torch.arange(*bounds, dtype=dtype, **options)
    if are_whole:
        return cast(torch.arange(*bounds, **options), dtype)
    start, end, step = (*(bounds if bounds[1:] else (0, *bounds)), 1)[:3]
    if not step or not 0 <= (end - start) / step < math.inf:
        raise ValueError(f"no finite number of steps of {step} leads from {start} to {end}")
    return cast(torch.arange(math.ceil((end - start) / step), **options).double() * step + start, dtype)


@rule("linspace")
def linspace(
    start: Value, end: Value, steps: int, *, dtype: torch.dtype | None = None, **options: Any
) -> Tensor:
    """The second half counts down from the end, so that it is met exactly."""
    dtype = dtype or torch.get_default_dtype()
    first, last = (float(each if dtype.is_floating_point else int(each)) for each in (start, end))
    places, step = torch.arange(steps, **options).double(), (last - first) / max(steps - 1, 1)
    is_early = places < max(steps // 2, 1)
    return cast(torch.where(is_early, places * step + first, last - (steps - 1 - places) * step), dtype)


@rule("logspace")
def logspace(
    start: Value,
    end: Value,
    steps: int,
    base: float = 10.0,
    *,
    dtype: torch.dtype | None = None,
    **options: Any,
) -> Tensor:
    if dtype is not None and not dtype.is_floating_point:
        start, end = int(start), int(end)
    exponents = linspace(start, end, steps, dtype=torch.float64, **options)
    return cast(power(base, exponents), dtype or torch.get_default_dtype())
