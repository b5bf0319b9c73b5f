"""Lengths of vectors, and distances between them."""

import math

import torch
from torch import Tensor

from samebits.torch.mode.refusals import RefusalError
from samebits.torch.mode.rules.casts import cast
from samebits.torch.mode.rules.functions import applied, power
from samebits.torch.mode.rules.operands import (
    Dims,
    Number,
    axes_of,
    float_type,
    in_floats,
    only_floats,
    widened,
)
from samebits.torch.mode.rules.sums import Type, total
from samebits.torch.mode.rules.table import rule

_MAX_DIFFERENCES = 2**24  # held at a time


@rule("linalg_vector_norm norm")
def length(
    x: Tensor, p: Number | None = 2, dim: Dims = None, keepdim: bool = False, *, dtype: Type = None
) -> Tensor:
    x = only_floats(cast(x, dtype))
    sizes = widened(x).abs()
    if p is None or p == 2:
        found = applied("sqrt", total(sizes * sizes, dim, keepdim))
    elif math.isinf(p):
        found = (sizes.amax if p > 0 else sizes.amin)(axes_of(x, dim), keepdim)
    elif p in (0, 1):
        found = total(sizes if p else sizes != 0, dim, keepdim)
    else:
        found = power(total(power(sizes, p), dim, keepdim), 1 / p)
    return found.to(x.dtype)


@rule("linalg_norm")
def vector_or_matrix_norm(
    x: Tensor, p: Number | str | None = None, dim: Dims = None, keepdim: bool = False, *, dtype: Type = None
) -> Tensor:
    if p is None or p == "fro":
        return length(x, 2, dim, keepdim, dtype=dtype)
    if isinstance(p, str) or len(axes_of(x, dim)) > 1:
        raise RefusalError(
            "of the norms of a matrix, only Frobenius' is covered. For a vector's, name one dim"
        )
    return length(x, p, dim, keepdim, dtype=dtype)


@rule("dist")
@in_floats(2)
def distance(x: Tensor, other: Tensor, p: Number = 2) -> Tensor:
    return length(x - other, p)


@rule("pairwise_distance")
def row_distances(x: Tensor, other: Tensor, p: float = 2, eps: float = 1e-6, keepdim: bool = False) -> Tensor:
    gaps = widened(x) - widened(other) + eps
    return length(gaps, p, -1, keepdim).to(float_type(x, other))


@rule("cdist _cdist_forward")
@in_floats(2)
def all_distances(x: Tensor, other: Tensor, p: float = 2, compute_mode: int | None = None) -> Tensor:
    """Always from the differences. PyTorch takes a matrix product once there are many rows."""
    if x.size(-1) != other.size(-1) or not x.size(-1):
        return torch.cdist(x, other, p)  # an error, or zeros
    batch = math.prod(torch.broadcast_shapes(x.shape[:-2], other.shape[:-2]))
    rows = max(_MAX_DIFFERENCES // max(batch * math.prod(other.shape[-2:]), 1), 1)
    return torch.cat(
        [length(part.unsqueeze(-2) - other.unsqueeze(-3), p, -1) for part in x.split(rows, -2)], -2
    )


@rule("pdist _pdist_forward")
def distances_within(x: Tensor, p: float = 2) -> Tensor:
    first, second = torch.triu_indices(len(x), len(x), 1, device=x.device)
    return all_distances(x, x, p)[first, second]


@rule("cosine_similarity")
@in_floats(2)
def cosine_similarity(x: Tensor, other: Tensor, dim: int = 1, eps: float = 1e-8) -> Tensor:
    first, second = (
        each / length(each, 2, dim, True).clamp_min(eps) for each in torch.broadcast_tensors(x, other)
    )
    return total(first * second, dim)


@rule("norm_except_dim")
def slice_lengths(x: Tensor, p: int = 2, dim: int = 0) -> Tensor:
    if dim == -1:  # which here means that there is one slice
        return length(x, p)
    return length(x.unsqueeze(-1), p, [axis for axis in range(x.ndim + 1) if axis != dim % x.ndim], True)[
        ..., 0
    ]


@rule("_weight_norm")
@in_floats(2)
def weight_norm(direction: Tensor, size: Tensor, dim: int = 0) -> Tensor:
    return direction * (size / slice_lengths(direction, 2, dim))
