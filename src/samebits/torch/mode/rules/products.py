"""Matrix products in all their spellings, which so have the same bytes, and attention."""

import math
import string
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from samebits.runtime.entry import EAGER
from samebits.torch.mode import refusals
from samebits.torch.mode.refusals import RefusalError
from samebits.torch.mode.rules.arithmetic import multiply
from samebits.torch.mode.rules.operands import Number, as_tensors, in_floats, result_type, widened
from samebits.torch.mode.rules.sums import total
from samebits.torch.mode.rules.table import rule

_MAX_INTEGER_TERMS = 2**24  # held at a time


@rule("linear")
def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    if x.is_floating_point() and (bias is None or (bias.ndim == 1 and bias.shape == weight.shape[:-1])):
        return EAGER["linear"](x, weight, bias)
    return matmul(x, weight.t()) if bias is None else _plus(matmul)(bias, x, weight.t())


@rule("matmul linalg_matmul")
def matmul(x: Tensor, other: Tensor) -> Tensor:
    if x.is_floating_point() or other.is_floating_point():
        return EAGER["matmul"](x, other)
    # PyTorch has no such product on a GPU.
    x, other = as_tensors(result_type(x, other), (x, other))
    result = x.new_zeros(torch.matmul(x.to("meta"), other.to("meta")).shape)
    rows, columns = x[None] if x.ndim == 1 else x, other[:, None] if other.ndim == 1 else other
    terms = max(_MAX_INTEGER_TERMS // max(result.numel(), 1), 1)
    for left, right in zip(rows.split(terms, -1), columns.split(terms, -2), strict=True):
        result += (left.unsqueeze(-1) * right.unsqueeze(-3)).sum(-2, dtype=x.dtype).view(result.shape)
    return result


def _of_ranks(*ranks: int) -> Callable[..., Tensor]:
    def product(x: Tensor, other: Tensor) -> Tensor:
        if (x.ndim, other.ndim) != ranks or x.shape[:-2] != other.shape[:-2]:
            raise ValueError(
                f"it takes {ranks[0]} and {ranks[1]} dimensions, and does not broadcast, "
                f"got shapes {tuple(x.shape)} and {tuple(other.shape)}"
            )
        return matmul(x, other)

    return product


def _plus(product: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def added(x: Tensor, first: Tensor, second: Tensor, *, beta: Number = 1, alpha: Number = 1) -> Tensor:
        """With a `beta` of 0, not even a NaN in `x` counts."""
        found, dtype = product(widened(first), widened(second)), result_type(first, second, x)
        if not dtype.is_floating_point:
            alpha, beta = (type(x.new_zeros(()).item())(each) for each in (alpha, beta))
        found = found if alpha == 1 else found * alpha
        if beta:
            found = found + (widened(x) if beta == 1 else widened(x) * beta).expand(found.shape)
        return found.to(dtype)

    return added


@rule("outer ger")
def outer(x: Tensor, other: Tensor) -> Tensor:
    if (x.ndim, other.ndim) != (1, 1):
        raise ValueError(f"it takes two vectors, got shapes {tuple(x.shape)} and {tuple(other.shape)}")
    return multiply(x[:, None], other)


@rule("kron")
def kronecker(x: Tensor, other: Tensor) -> Tensor:
    return torch.kron(widened(x), widened(other)).to(result_type(x, other))  # one product for each value


rule("dot vdot")(_of_ranks(1, 1))
rule("mv")(_of_ranks(2, 1))
rule("mm.default mm.out")(_of_ranks(2, 2))
rule("bmm.default bmm.out")(_of_ranks(3, 3))
rule("addr")(_plus(outer))
rule("addmv")(_plus(_of_ranks(2, 1)))
rule("addmm.default addmm.out")(_plus(_of_ranks(2, 2)))
rule("baddbmm.default baddbmm.out")(_plus(_of_ranks(3, 3)))


@rule("tensordot")
def tensordot(x: Tensor, other: Tensor, dims: Sequence[int], other_dims: Sequence[int]) -> Tensor:
    labels, other_labels = list(range(x.ndim)), list(range(x.ndim, x.ndim + other.ndim))
    for dim, other_dim in zip(dims, other_dims, strict=True):
        other_labels[other_dim] = labels[dim]
    kept = [each for each in labels + other_labels if (each in labels) != (each in other_labels)]
    return _contracted((x, labels), (other, other_labels), kept)[0]


rule("addbmm")(_plus(lambda x, other: tensordot(x, other, [0, 2], [0, 1])))


@rule("inner")
def inner(x: Tensor, other: Tensor) -> Tensor:
    return tensordot(x, other, [-1], [-1]) if x.ndim and other.ndim else multiply(x, other)


@rule("linalg_vecdot")
def vecdot(x: Tensor, other: Tensor, *, dim: int = -1) -> Tensor:
    x, other = (each.movedim(dim, -1) for each in torch.broadcast_tensors(x, other))
    return matmul(x.unsqueeze(-2), other.unsqueeze(-1))[..., 0, 0]


@rule("cross linalg_cross")
def cross(x: Tensor, other: Tensor, dim: int | None = None) -> Tensor:
    if not x.is_floating_point():
        return torch.ops.aten.cross(x, other, dim)
    return _float_cross(x, other, list(x.shape).index(3) if dim is None else dim)


@in_floats(2)
def _float_cross(x: Tensor, other: Tensor, dim: int) -> Tensor:
    if x.size(dim) != 3 or other.size(dim) != 3:
        raise ValueError(f"dim {dim} must have size 3, got shapes {tuple(x.shape)} and {tuple(other.shape)}")
    return x.roll(-1, dim) * other.roll(1, dim) - x.roll(1, dim) * other.roll(-1, dim)


Labelled = tuple[Tensor, list[Any]]
"""A tensor, and a label for each of its axes."""


@rule("einsum")
def einsum(equation: str, tensors: Sequence[Tensor], *, path: object = None) -> Tensor:
    """From left to right. PyTorch's own order depends on the sizes, and on opt_einsum being there."""
    inputs, has_arrow, output = equation.replace(" ", "").partition("->")
    terms = inputs.split(",")
    if len(terms) != len(tensors):
        raise ValueError(f"{equation!r} has {len(terms)} operands, got {len(tensors)}")
    operands = [
        _without_repeats(widened(x), _labels(term, x.ndim)) for term, x in zip(terms, tensors, strict=True)
    ]
    if not has_arrow:
        output = "..." + "".join(sorted(each for each in set(inputs) - {*",."} if inputs.count(each) == 1))
    unnamed = max(sum(isinstance(each, int) for each in labels) for _, labels in operands)
    wanted = _labels(output, len(output.replace("...", "")) + unnamed * ("..." in output))
    if len(set(wanted)) < len(wanted) or not {*wanted} <= {each for _, labels in operands for each in labels}:
        raise ValueError(
            f"each label after the arrow must occur once there, and also before it, got {equation!r}"
        )
    found, *others = operands
    while others:
        other, *others = others
        later = [*wanted, *(each for _, labels in others for each in labels)]
        found = _contracted(
            found, other, [each for each in dict.fromkeys(found[1] + other[1]) if each in later]
        )
    result, labels = _summed(found, wanted)
    result = result.permute([labels.index(each) for each in wanted])
    return result.to(result_type(*tensors)) if result.is_floating_point() else result


def _labels(term: str, rank: int) -> list[Any]:
    """Letters, and for the axes under an ellipsis their places from its end."""
    before, has_ellipsis, after = term.partition("...")
    unnamed = rank - len(before + after)
    if unnamed < 0 or (unnamed and not has_ellipsis) or not {*before, *after} <= {*string.ascii_letters}:
        raise ValueError(f"{term!r} does not label {rank} axes")
    return [*before, *range(-unnamed, 0), *after]


def _without_repeats(x: Tensor, labels: list[Any]) -> Labelled:
    for label in dict.fromkeys(labels):
        while labels.count(label) > 1:
            first = labels.index(label)
            second = labels.index(label, first + 1)
            if x.size(first) != x.size(second):
                raise ValueError(
                    f"the axes labelled {label!r} must be of one size, got shape {tuple(x.shape)}"
                )
            x = x.diagonal(0, first, second)
            labels = [*labels[:first], *labels[first + 1 : second], *labels[second + 1 :], label]
    return x, labels


def _summed(operand: Labelled, kept: list[Any]) -> Labelled:
    x, labels = operand
    axes = [axis for axis, label in enumerate(labels) if label not in kept]
    return total(x, axes) if axes else x, [each for each in labels if each in kept]


def _contracted(first: Labelled, second: Labelled, kept: list[Any]) -> Labelled:
    """With the axes of `kept`, in that order. The terms run in the order of the first operand's axes."""
    (x, left), (y, right) = (
        _summed(first, kept + second[1]),
        _summed(second, kept + first[1]),
    )
    shared = [each for each in left if each in right]
    batch, terms = [each for each in shared if each in kept], [each for each in shared if each not in kept]
    rows, columns = ([each for each in labels if each not in shared] for labels in (left, right))
    sizes = dict(zip(left, x.shape, strict=True))
    sizes |= {label: size for label, size in zip(right, y.shape, strict=True) if sizes.get(label, 1) == 1}

    def matrices(tensor: Tensor, labels: list[Any], *groups: list[Any]) -> Tensor:
        order = [each for group in groups for each in group]
        whole = tensor.permute([labels.index(each) for each in order]).expand([sizes[each] for each in order])
        return whole.reshape([math.prod(sizes[each] for each in group) for group in groups])

    x, y = matrices(x, left, batch, rows, terms), matrices(y, right, batch, terms, columns)
    labels = batch + rows + columns
    result = (matmul(x, y) if terms else x * y).reshape([sizes[each] for each in labels])
    return result.permute([labels.index(each) for each in kept]), kept


@rule("scaled_dot_product_attention")
def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None = None,
    dropout: float = 0.0,
    *others: Any,
    **options: Any,
) -> Tensor:
    if dropout:
        raise RefusalError(refusals.RANDOM)
    result = EAGER["scaled_dot_product_attention"](query, key, value, mask, dropout, *others, **options)
    if query.ndim == 4 and query.stride(1) < query.stride(2) < query.stride(0):
        return (
            result.transpose(1, 2).contiguous().transpose(1, 2)
        )  # as PyTorch lays it out, for a later `view`
    return result
