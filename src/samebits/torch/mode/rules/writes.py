"""Writes through indices. Of those to one place the last wins, and accumulating ones go in index order.

Each is brought to one form: the place of every value in the flattened target.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from samebits.torch.mode.rules.arithmetic import divide, floor_divide
from samebits.torch.mode.rules.extremes import maximum, minimum
from samebits.torch.mode.rules.operands import Number, Value, widened
from samebits.torch.mode.rules.table import rule

_STEPS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    **dict.fromkeys(("sum", "add", "mean"), torch.add),
    **dict.fromkeys(("prod", "multiply"), torch.mul),
    "amax": maximum,
    "amin": minimum,
}


def _places(x: Tensor) -> Tensor:
    return torch.arange(x.numel(), device=x.device).view(x.shape)


def _written(
    x: Tensor, places: Tensor, values: Tensor, step: str | None, include_self: bool = True
) -> Tensor:
    if step is not None and step not in _STEPS:
        raise ValueError(f"reduce must be one of {', '.join(_STEPS)}, got {step!r}")
    target = (x if step is None else widened(x)).clone(memory_format=torch.contiguous_format).view(-1)
    values, places = values.to(x.device, target.dtype).expand(places.shape).flatten(), places.flatten()
    if step is None:
        last = torch.zeros_like(target, dtype=torch.int64).scatter_reduce_(0, places, _places(places), "amax")
        target[places] = values[last[places]]
    elif step == "sum" and include_self and not x.is_floating_point():
        target.index_add_(0, places, values)
    else:
        _accumulate(target, places, values, _STEPS[step], include_self)
    if step == "mean":
        counts = (places.bincount(minlength=len(target)) + include_self).clamp_min(1)
        target = (divide if x.is_floating_point() else floor_divide)(target, counts)
    return target.view(x.shape).to(x.dtype)


def _accumulate(
    target: Tensor, places: Tensor, values: Tensor, step: Callable[..., Tensor], include_self: bool
) -> None:
    """In turns: the first value for each place, then the second, and so on."""
    places, order = places.sort(stable=True)
    turns, by_turn = (_places(places) - torch.searchsorted(places, places)).sort(stable=True)
    sizes = turns.bincount(minlength=1).tolist()
    for at, each in zip(places[by_turn].split(sizes), values[order[by_turn]].split(sizes), strict=True):
        target[at] = step(target[at], each) if include_self else each
        include_self = True


def _like(x: Tensor, source: Tensor) -> Tensor:
    if source.dtype is not x.dtype:
        raise TypeError(f"the source must hold {x.dtype}, as the target does, got {source.dtype}")
    return source


def _put_at_once(
    x: Tensor, indices: Sequence[Tensor | None], values: Tensor, accumulate: bool = False, *_: bool
) -> Any:
    """One mask names no place twice, and for one value it does not matter."""
    given = [each.dtype for each in indices if each is not None]
    if accumulate or (values.numel() != 1 and given != [torch.bool]):
        return NotImplemented
    return torch.ops.aten.index_put_.default(x, indices, values)


@rule("index_put _index_put_impl _unsafe_index_put", in_place=_put_at_once)
def index_put(
    x: Tensor, indices: Sequence[Tensor | None], values: Tensor, accumulate: bool = False, *_: bool
) -> Tensor:
    places = torch.ops.aten.index.Tensor(_places(x), indices)
    return _written(x, places, _like(x, values), "sum" if accumulate else None)


@rule("put")
def put(x: Tensor, index: Tensor, source: Tensor, accumulate: bool = False) -> Tensor:
    return _written(
        x, _places(x).take(index), _like(x, source).reshape(index.shape), "sum" if accumulate else None
    )


def _scatter_at_once(x: Tensor, dim: int, index: Tensor, source: Value, *others: str, **options: Any) -> Any:
    """With one value, the order does not matter."""
    return (
        NotImplemented if others or options or isinstance(source, Tensor) else x.scatter_(dim, index, source)
    )


@rule("scatter scatter_reduce", in_place=_scatter_at_once)
def scatter(
    x: Tensor, dim: int, index: Tensor, source: Value, reduce: str | None = None, *, include_self: bool = True
) -> Tensor:
    if not index.numel():
        return x.clone()
    places = _places(x).gather(dim, index)
    if not isinstance(source, Tensor):
        return _written(x, places, x.new_full((), source), reduce)
    values = torch.atleast_1d(_like(x, source))[tuple(map(slice, index.shape or (1,)))]
    return _written(x, places, values.reshape(index.shape), reduce, include_self)


@rule("scatter_add")
def scatter_add(x: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    return scatter(x, dim, index, source, "sum")


def _slices(x: Tensor, dim: int, index: Tensor, source: Tensor) -> tuple[Tensor, Tensor]:
    places = _places(x).index_select(dim, index) if x.ndim else index.flatten() * 0
    if source.shape != places.shape and not source.numel() == places.numel() == 1:
        raise ValueError(f"the source must have shape {tuple(places.shape)}, got {tuple(source.shape)}")
    return places, _like(x, source).reshape(places.shape)


@rule("index_copy index_reduce")
def index_copy(
    x: Tensor,
    dim: int,
    index: Tensor,
    source: Tensor,
    reduce: str | None = None,
    *,
    include_self: bool = True,
) -> Tensor:
    return _written(x, *_slices(x, dim, index, source), reduce, include_self)


@rule("index_add")
def index_add(x: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: Number = 1) -> Tensor:
    places, values = _slices(x, dim, index, source)
    return _written(
        x, places, values if alpha == 1 else widened(values) * widened(x).new_full((), alpha), "sum"
    )


@rule("max_unpool2d")
def unpool(x: Tensor, indices: Tensor, size: Sequence[int]) -> Tensor:
    planes = x.new_zeros(*x.shape[:-2], size[0] * size[1])
    return scatter(planes, -1, indices.flatten(-2), x.flatten(-2)).unflatten(-1, size)


@rule("bincount")
def bincount(x: Tensor, weights: Tensor | None = None, least_length: int = 0) -> Tensor:
    counts = x.bincount(minlength=least_length)
    if weights is None:
        return counts
    dtype = torch.float32 if weights.dtype is torch.float32 else torch.float64
    return _written(counts.to(dtype).zero_(), x.long(), weights, "sum")


@rule("embedding_bag.default _embedding_bag _embedding_bag_forward_only")
def embedding_bag(
    table: Tensor,
    indices: Tensor,
    offsets: Tensor,
    _scales_gradient: bool = False,
    mode: int = 0,
    _is_sparse: bool = False,
    weights: Tensor | None = None,
    has_last_offset: bool = False,
    padding: int = -1,
) -> tuple[Tensor, ...]:
    """The results after the first serve only a backward pass, and are left empty."""
    count, indices, offsets = len(offsets) - has_last_offset, indices.long(), offsets.long().contiguous()
    bags = torch.searchsorted(offsets, _places(indices), right=True) - 1
    rows, is_read = widened(table[indices]), (bags < count) & (indices != padding)
    if weights is not None:
        rows = rows * widened(weights)[:, None]
    empty = rows.new_zeros(count, table.size(1))
    found = index_copy(
        empty, 0, bags[is_read], rows[is_read], ("sum", "mean", "amax")[mode], include_self=False
    )
    return found.to(table.dtype), *(offsets.new_empty(0) for _ in range(3))


@rule("embedding_bag.padding_idx")
def embedding_bag_with_padding(table: Tensor, *others: Any) -> tuple[Tensor, ...]:
    """Here a negative index counts from the end."""
    padding: Any = -1 if others[-1] is None else range(len(table))[others[-1]]
    return embedding_bag(table, *(*others[:-1], padding))
