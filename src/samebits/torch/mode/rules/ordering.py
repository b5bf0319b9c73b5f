"""Sorting, and what picks from sorted values. NaN is greatest, zeros tie, and ties go by index."""

from collections.abc import Callable

import torch
from torch import Tensor

from samebits.ops.ordering import api as layers
from samebits.torch.mode.refusals import RefusalError
from samebits.torch.mode.rules.operands import axes_of
from samebits.torch.mode.rules.table import rule

Picked = tuple[Tensor, Tensor]


@rule("sort")
def sort(x: Tensor, dim: int = -1, descending: bool = False, *, stable: bool | None = None) -> Picked:
    if x.dtype is torch.bool:
        values, indices = layers.sort(x.view(torch.uint8), dim, descending)
        return values.bool(), indices
    return layers.sort(x, dim, descending)


@rule("argsort")
def argsort(x: Tensor, dim: int = -1, descending: bool = False, *, stable: bool = False) -> Tensor:
    return sort(x, dim, descending)[1]


@rule("msort")
def msort(x: Tensor) -> Tensor:
    return sort(x, 0)[0]


@rule("topk")
def topk(x: Tensor, k: int, dim: int = -1, largest: bool = True, is_sorted: bool = True) -> Picked:
    return layers.topk(x, k, dim, largest)


@rule("kthvalue")
def kthvalue(x: Tensor, k: int, dim: int = -1, keepdim: bool = False) -> Picked:
    values, indices = layers.topk(x, k, dim, False)
    if not x.ndim:
        return values, indices
    values, indices = (each.narrow(dim, k - 1, 1).contiguous() for each in (values, indices))
    return (values, indices) if keepdim else (values.squeeze(dim), indices.squeeze(dim))


@rule("median")
def median(x: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor | Picked:
    """The lower of the two in the middle, or else the first NaN."""
    if dim is None:
        return median(x.flatten(), 0)[0] if x.numel() else x.median()
    length = x.size(dim) if axes_of(x, dim) else 1
    values, indices = kthvalue(x, (length + 1) // 2, dim, keepdim)
    top, top_indices = x.max(dim, keepdim)
    return torch.where(top.isnan(), top, values), torch.where(top.isnan(), top_indices, indices)


def _running(extreme: Callable[..., Picked], x: Tensor, dim: int) -> Picked:
    """PyTorch's own indices are those of the last of equals."""
    values, indices = extreme(x, dim)
    if not x.ndim:
        return values, indices
    before = values.roll(1, dim)
    is_repeat = (values == before) | before.isnan()
    firsts = indices.masked_fill(is_repeat, 0).cummax(dim).values
    return x.gather(dim, firsts), firsts


@rule("cummax")
def running_greatest(x: Tensor, dim: int) -> Picked:
    return _running(torch.cummax, x, dim)


@rule("cummin")
def running_least(x: Tensor, dim: int) -> Picked:
    return _running(torch.cummin, x, dim)


# These are exact. But they wrap a number in a kind of tensor that other rules cannot be handed.
rule("isin")(lambda *args, **options: torch.isin(*args, **options))
rule("searchsorted")(lambda *args, **options: torch.searchsorted(*args, **options))
rule("bucketize")(lambda *args, **options: torch.bucketize(*args, **options))


def _runs(line: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The first value of each run of equal ones, each value's run, and the runs' lengths."""
    is_first = torch.ones_like(line, dtype=torch.bool)
    is_first[1:] = line[1:] != line[:-1]
    runs = is_first.cumsum(0) - 1
    return line[is_first], runs, runs.bincount()


@rule("_unique2")
def unique(x: Tensor, *_: bool) -> tuple[Tensor, Tensor, Tensor]:
    line, order = sort(x.flatten())
    values, runs, counts = _runs(line)
    return values, torch.empty_like(runs).index_put_((order,), runs).view(x.shape), counts


@rule("_unique")
def unique_without_counts(x: Tensor, *_: bool) -> Picked:
    return unique(x)[:2]


@rule("unique_consecutive")
def unique_consecutive(
    x: Tensor, inverse: bool = False, counts: bool = False, dim: int | None = None
) -> tuple[Tensor, Tensor, Tensor]:
    if dim is not None:
        return torch.ops.aten.unique_consecutive(_comparable(x), inverse, counts, dim)
    values, runs, lengths = _runs(x.flatten())
    return values, runs.view(x.shape), lengths


@rule("unique_dim")
def unique_rows(x: Tensor, *options: int) -> tuple[Tensor, Tensor, Tensor]:
    return torch.ops.aten.unique_dim(_comparable(x), *options)


def _comparable(x: Tensor) -> Tensor:
    """Rows that compare as equal then have the same bits, so it does not matter which is kept."""
    if not x.is_floating_point():
        return x
    if x.isnan().any():
        raise RefusalError("rows with a NaN have no order. Replace it, as with nan_to_num")
    return x.masked_fill(x == 0, 0)
