"""Chains on a GPU. Each is a kernel of its own."""

import math
from typing import Any

import torch
import triton
import triton.language as tl

from samebits.core.planning import planned
from samebits.ops.chains.params import LINKS, MAX_OPERANDS, Layout, Links, walk_of
from samebits.runtime.cuda.formulas import compiled
from samebits.runtime.cuda.indices import narrow, offset, reciprocal, split
from samebits.runtime.cuda.launch import Integers, Kernel, Launch, blocks
from samebits.runtime.cuda.outputs import write_number
from samebits.runtime.cuda.vectors import VECTOR, are_multiples, is_aligned, tile_at

WARPS = 4

_ARRAYS = 2 + MAX_OPERANDS


def run(links: Links, layouts: tuple[Layout, ...], *arrays: torch.Tensor) -> None:
    """Those are the result, the array that goes through the links, and the operands."""
    _launch(links, layouts, tuple(map(is_aligned, arrays)))(*arrays, *arrays[:1] * (_ARRAYS - len(arrays)))


def as_constant(links: Links) -> tuple[Any, ...]:
    """What `through` takes: for each link its formula, its first operand, their count, and `in_float64`."""
    found: list[Any] = []
    taken = 0
    for formula, operands, in_float64 in map(LINKS.__getitem__, links):
        found += compiled(formula), taken, operands, in_float64
        taken += operands
    return tuple(found)


@planned
def _launch(links: Links, layouts: tuple[Layout, ...], aligned: tuple[bool, ...]) -> Launch:
    sizes, strides = walk_of(layouts)
    runs = [
        start and steps[0] == 1 and are_multiples(sizes[0], *steps[1:])
        for start, steps in zip(aligned, strides, strict=True)
    ]
    width = VECTOR if runs[0] and not any(LINKS[name].in_float64 for name in links) else 1
    count, block = math.prod(sizes), 32 * WARPS * width
    integers: Integers = (
        count,
        sizes,
        tuple(map(reciprocal, sizes)),
        *strides,
        *strides[:1] * (_ARRAYS - len(strides)),
    )
    axes = max(sum(size > 1 for size in sizes), 1)
    constants = as_constant(links), tuple(each and width > 1 for each in runs), axes, width, block
    return Launch(_run_chain, (blocks(count, block), 1), WARPS, integers, constants)


@triton.jit
def through(value: tl.tensor, operands: tl.tuple, LINKS: tl.constexpr) -> tl.tensor:
    for at in tl.static_range(0, len(LINKS), 4):
        if LINKS[at + 2] == 2:
            value = LINKS[at](value, operands[LINKS[at + 1]], operands[LINKS[at + 1] + 1])
        elif LINKS[at + 2] == 1:
            value = LINKS[at](value, operands[LINKS[at + 1]])
        elif LINKS[at + 3]:
            value = LINKS[at](value.to(tl.float64)).to(tl.float32)
        else:
            value = LINKS[at](value)
    return value


@triton.jit
def _locate(
    array: tl.tensor, strides: tl.tuple, place: tl.tuple, AXES: tl.constexpr, RUNS: tl.constexpr
) -> tl.tuple:
    first, lane, inside, sizes, per_size = place
    at = offset(lane, strides[0])
    for axis in tl.static_range(AXES - 1):
        first, index = split(first, sizes[axis], per_size[axis])
        at += offset(index, strides[axis])
    at += offset(first, strides[AXES - 1])
    if RUNS:
        addresses, inside = tile_at(array, at, inside, lane >= 0, 1, True)
    else:
        addresses = array + at
    return addresses, inside


@Kernel
def _run_chain(
    result: tl.tensor,
    x: tl.tensor,
    a: tl.tensor,
    b: tl.tensor,
    c: tl.tensor,
    d: tl.tensor,
    count: tl.tensor,
    sizes: tl.tuple,
    per_size: tl.tuple,
    result_strides: tl.tuple,
    x_strides: tl.tuple,
    a_strides: tl.tuple,
    b_strides: tl.tuple,
    c_strides: tl.tuple,
    d_strides: tl.tuple,
    LINKS: tl.constexpr,
    RUNS: tl.constexpr,
    AXES: tl.constexpr,
    WIDTH: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """`RUNS` says for each array that there is whether `WIDTH` values move at once."""
    index = (tl.program_id(0) * BLOCK + tl.arange(0, BLOCK))[None, :]
    place = index & -WIDTH, index & (WIDTH - 1), index < narrow(count), sizes, per_size
    arrays, strides = (x, a, b, c, d), (x_strides, a_strides, b_strides, c_strides, d_strides)
    values = ()
    for each in tl.static_range(len(RUNS) - 1):
        addresses, mask = _locate(arrays[each], strides[each], place, AXES, RUNS[each + 1])
        values += (tl.load(addresses, mask, 1),)  # type: ignore[assignment]
    target, mask = _locate(result, result_strides, place, AXES, RUNS[0])
    write_number(target, through(values[0], values[1:], LINKS), mask)  # type: ignore[misc]
