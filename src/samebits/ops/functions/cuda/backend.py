"""Functions on a GPU."""

import math

import torch
import triton.language as tl

from samebits.core.planning import planned
from samebits.ops.functions.formulas import FORMULAS, IN_FLOAT64
from samebits.ops.functions.params import BINARY, FunctionParams
from samebits.runtime.cuda.formulas import compiled
from samebits.runtime.cuda.inputs import read_number
from samebits.runtime.cuda.launch import Kernel, Launch, blocks
from samebits.runtime.cuda.outputs import write_number
from samebits.runtime.cuda.results import Allocator, allocator
from samebits.runtime.cuda.vectors import VECTOR, tile_at

WARPS = 4
VALUES_PER_THREAD = 4  # in the type of the input. In float64, one keeps a thread busy


def apply(x: torch.Tensor, other: torch.Tensor, params: FunctionParams) -> torch.Tensor:
    """A function of one argument ignores `other`."""
    first = _in_order(x, params)
    second = _in_order(other, params) if params.function in BINARY else first
    new_result, launch = _plan(
        params, x.dtype, first.numel() > 1, second.numel() > 1, not first.data_ptr() % 16
    )
    result = new_result(x)
    if launch is not None:
        launch(first, second, result)
    return result


def _in_order(tensor: torch.Tensor, params: FunctionParams) -> torch.Tensor:
    """One value, or all in the order of the result's memory."""
    if tensor.shape != params.shape:
        if tensor.numel() == 1:
            return tensor
        tensor = tensor.expand(params.shape)
    return tensor.contiguous(
        memory_format=torch.channels_last if params.channels_last else torch.contiguous_format
    )


@planned
def _plan(
    params: FunctionParams, dtype: torch.dtype, x_varies: bool, other_varies: bool, is_aligned: bool
) -> tuple[Allocator, Launch | None]:
    count, in_float64 = math.prod(params.shape), params.function in IN_FLOAT64
    block = 32 * WARPS * (1 if in_float64 else VALUES_PER_THREAD)
    runs = is_aligned and x_varies and not in_float64 and not count % VECTOR
    constants = compiled(FORMULAS[params.function]), in_float64, params.function in BINARY, runs, block
    launch = Launch(
        _apply, (blocks(count, block), 1), WARPS, (count, int(x_varies), int(other_varies)), constants
    )
    return allocator(params.shape, dtype, params.channels_last), launch if count else None


@Kernel
def _apply(
    x: tl.tensor,
    other: tl.tensor,
    result: tl.tensor,
    count: tl.tensor,
    x_stride: tl.tensor,
    other_stride: tl.tensor,
    FORMULA: tl.constexpr,
    IN_FLOAT64: tl.constexpr,
    IS_BINARY: tl.constexpr,
    RUNS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    places = (tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK))[None, :]
    inside = places < count
    x_at, mask = tile_at(x, places if RUNS else places * x_stride, inside, places >= 0, 1, RUNS)
    a = read_number(x_at, mask)
    if IS_BINARY:
        b = read_number(other + places * other_stride, mask)
        value = FORMULA(a.to(tl.float64), b.to(tl.float64))
    else:
        value = FORMULA(a.to(tl.float64) if IN_FLOAT64 else a)
    target, mask = tile_at(result, places, inside, places >= 0, 1, RUNS)
    write_number(target, value.to(a.dtype), mask)
