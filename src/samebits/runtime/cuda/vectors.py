"""Tells Triton when it may move several neighbouring values with one instruction."""

import math

import torch
import triton
import triton.language as tl

VECTOR = 4


def is_aligned(tensor: torch.Tensor) -> bool:
    return tensor.data_ptr() % (VECTOR * tensor.element_size()) == 0


def vector_width(start_is_aligned: bool, *counts: int) -> int:
    """`VECTOR` if a tensor starts at a multiple of it, and all of `counts` are multiples too. Else 1."""
    return VECTOR if start_is_aligned and math.gcd(VECTOR, *counts) == VECTOR else 1


@triton.jit
def multiple(count: tl.tensor, WIDTH: tl.constexpr) -> tl.tensor:
    """`count`, now known to be a multiple of `WIDTH`."""
    return count // WIDTH * WIDTH


@triton.jit
def aligned(tensor: tl.tensor, offset: tl.tensor, WIDTH: tl.constexpr) -> tl.tensor:
    """`tensor + offset`, now known to lie at a multiple of `WIDTH` values."""
    return tl.multiple_of(tensor + offset, WIDTH * tensor.dtype.element_ty.primitive_bitwidth // 8)
