"""Tells Triton when it may move several neighbouring values with one instruction."""

import math

import torch
import triton
import triton.language as tl

VECTOR = 4


def is_aligned(tensor: torch.Tensor) -> bool:
    return tensor.data_ptr() % (VECTOR * tensor.element_size()) == 0


def are_multiples(*counts: int) -> bool:
    return math.gcd(VECTOR, *counts) == VECTOR


def vector_width(start_is_aligned: bool, *counts: int) -> int:
    """`VECTOR` if a tensor starts at a multiple of it, and all of `counts` are multiples too. Else 1."""
    return VECTOR if start_is_aligned and are_multiples(*counts) else 1


@triton.jit
def multiple(count: tl.tensor, WIDTH: tl.constexpr) -> tl.tensor:
    """`count`, now known to be a multiple of `WIDTH`."""
    return count // WIDTH * WIDTH


@triton.jit
def aligned(tensor: tl.tensor, offset: tl.tensor, WIDTH: tl.constexpr) -> tl.tensor:
    """`tensor + offset`, now known to lie at a multiple of `WIDTH` values."""
    return tl.multiple_of(tensor + offset, WIDTH * tensor.dtype.element_ty.primitive_bitwidth // 8)


@triton.jit
def tile_at(
    starts: tl.tensor,
    offsets: tl.tensor,
    rows: tl.tensor,
    columns: tl.tensor,
    AXIS: tl.constexpr,
    RUNS: tl.constexpr,
) -> tl.tuple:
    """A tile's addresses `starts + offsets` and mask `rows & columns`, with threads laid along `AXIS`.

    With `RUNS`, each four values along it are adjacent, aligned and masked alike. Without, the claim that
    pairs are adjacent only steers the threads: Triton moves no two at once that it cannot call aligned.
    A hint is lost on a function's argument, so both values are made here.
    """
    size: tl.constexpr = starts.dtype.element_ty.primitive_bitwidth // 8
    run: tl.constexpr = 4 if RUNS else 2
    step: tl.constexpr = 4 * size if RUNS else size
    addresses = tl.max_contiguous(starts + offsets, [1, run] if AXIS else [run, 1])
    addresses = tl.multiple_of(addresses, [size, step] if AXIS else [step, size])
    mask = rows & columns
    if RUNS:
        mask = tl.max_constancy(mask, [1, 4] if AXIS else [4, 1])
    return addresses, mask


@triton.jit
def read_four(values: tl.tensor, first: tl.tensor) -> tl.tuple:
    """With one instruction, if they are of 32 bits. `first` is a multiple of 4."""
    if values.dtype.element_ty.primitive_bitwidth == 32:
        addresses = tl.multiple_of(values + (first[:, None] + tl.arange(0, 4)[None, :]), [4, 16])
        even, odd = tl.split(tl.reshape(tl.load(addresses), (first.shape[0], 2, 2)))
        a, c = tl.split(even)
        b, d = tl.split(odd)
    else:
        a, b = tl.load(values + first), tl.load(values + first + 1)
        c, d = tl.load(values + first + 2), tl.load(values + first + 3)
    return a, b, c, d
