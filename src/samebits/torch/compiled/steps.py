"""The fused steps that graphs call, for any sizes. On a CPU they only allocate and hand out jobs."""

import functools
import math
import threading
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor

from samebits.core.host_memory import as_tensor, new_for_tensor
from samebits.core.planning import dense_strides
from samebits.ops.chains.params import (
    MAX_DIMENSIONS,
    Ending,
    Layout,
    Links,
    order_of,
    result_layout,
    strides_in_order,
)
from samebits.ops.layers.params import Pair, Shape
from samebits.ops.products.params import convolution, linear_map
from samebits.runtime.forking import load
from samebits.thread_limit import get_num_threads

MIN_CHANNELS_TO_MOVE = 8  # a CPU reads fewer as well from planes

Step = Callable[..., Tensor]
Optional = Tensor | None
Window = tuple[Pair, Pair | str, Pair, int]
"""A convolution's stride, padding, dilation and groups."""

_CHANNELS_LAST = 0, 2, 3, 1


class Listener(Protocol):
    def allocated(self, tensor: Tensor) -> None: ...
    def ran(self, job: Any, tensors: Sequence[Optional]) -> None: ...


class _Thread(threading.local):
    listener: Listener | None = None


THREAD = _Thread()


def is_step(target: Any) -> bool:
    return getattr(target, "__module__", None) == __name__


def is_product(target: Any) -> bool:
    """Its second argument is then its weights."""
    return is_step(target) and target.__name__ == "product"


@functools.cache
def _backend(family: str, is_cuda: bool) -> Any:
    return load(f"samebits.ops.{family}.{'cuda' if is_cuda else 'cpu'}.backend")


def _layout(tensor: Tensor) -> Layout:
    return tuple(tensor.shape), tensor.stride()


def _new(layout: Layout, like: Tensor) -> Tensor:
    if like.is_cuda:
        return like.new_empty_strided(*layout).as_subclass(type(like))
    tensor = as_tensor(new_for_tensor((math.prod(layout[0]),), np.float32)).as_strided(*layout)
    if THREAD.listener:
        THREAD.listener.allocated(tensor)
    return tensor


def addresses_of(tensors: Sequence[Optional]) -> list[int]:
    return [0 if each is None else each.data_ptr() for each in tensors]


def _run(job: Any, *tensors: Optional) -> None:
    job.at(addresses_of(tensors))
    if THREAD.listener:
        THREAD.listener.ran(job, tensors)


def _chain_into(result: Tensor, links: Links, *inputs: Tensor) -> Tensor:
    layouts, backend = tuple(map(_layout, (result, *inputs))), _backend("chains", result.is_cuda)
    if not result.is_cuda:
        _run(backend.job(links, layouts, get_num_threads()), result, *inputs)
    elif links:
        backend.run(links, layouts, result, *inputs)
    else:
        result.copy_(inputs[0])
    return result


def chaining(links: Links) -> Step:
    def chain(*inputs: Tensor) -> Tensor:
        return _chain_into(_new(result_layout(tuple(map(_layout, inputs))), inputs[0]), links, *inputs)

    return chain


def copy_into(target: Tensor, source: Tensor) -> Tensor:
    """Where it can, on our threads. PyTorch's would then spin beside them for milliseconds."""
    if target.is_cpu and target.dtype is torch.float32 and target.ndim <= MAX_DIMENSIONS and target.numel():
        return _chain_into(target, (), source)
    return target.copy_(source)


def copy_of(x: Tensor) -> Tensor:
    if not x.is_cpu or x.dtype is not torch.float32:
        return x.clone()
    return copy_into(_new((tuple(x.shape), torch.empty_like(x, device="meta").stride()), x), x)


def is_in_order(x: Tensor, order: Shape) -> bool:
    strides = [x.stride(axis) for axis in order if x.size(axis) > 1]
    return strides == sorted(strides, reverse=True)


def in_order(x: Tensor, order: Shape) -> Tensor:
    """With its axes in that order in memory, from the outermost."""
    if is_in_order(x, order):
        return x
    return _chain_into(_new((tuple(x.shape), strides_in_order(tuple(x.shape), order)), x), (), x)


def concatenate(parts: Sequence[Tensor], axis: int) -> Tensor:
    sizes = [each.size(axis) for each in parts]
    shape = (*parts[0].shape[:axis], sum(sizes), *parts[0].shape[axis + 1 :])
    widest = max(parts, key=Tensor.numel)
    order = order_of(result_layout((_layout(widest),))[1])
    result = _new((shape, strides_in_order(shape, order)), widest)
    for target, part in zip(result.split(sizes, axis), parts, strict=True):
        _chain_into(target, (), part)
    return result


def stack(parts: Sequence[Tensor], axis: int) -> Tensor:
    return concatenate([each.unsqueeze(axis) for each in parts], axis)


def enlarge(x: Tensor, factor: int) -> Tensor:
    """Each pixel of some images as a square. The result is channels-last."""
    images, channels, height, width = x.shape
    shape = images, channels, height * factor, width * factor
    result = _new((shape, dense_strides(shape, True)), x)
    for target, image in zip(result, x, strict=True):
        squares = target.view(channels, height, factor, width, factor)
        _chain_into(squares, (), image[:, :, None, :, None])
    return result


def multiplying(window: Window | None, ending: Ending) -> Step:
    """A convolution, whose result is channels-last, or without a window a linear map."""

    def product(x: Tensor, weight: Tensor, bias: Optional, table: Optional, residual: Optional) -> Tensor:
        given: list[Any] = [x.shape, weight.shape, None if bias is None else bias.shape, *(window or ())]
        params = linear_map(*given) if window is None else convolution(*given, None)  # type: ignore[call-arg]
        if window and (x.is_cuda or x.size(1) >= MIN_CHANNELS_TO_MOVE or window[3] > 1):
            x = in_order(x, _CHANNELS_LAST)
        layout = params.shape, dense_strides(params.shape, window is not None)
        if residual is not None and not _has_layout(residual, layout):
            residual = _chain_into(_new(layout, x), (), residual)
        backend = _backend("products", x.is_cuda)
        if x.is_cuda:
            return backend.multiply(x, weight, bias, params, None, (ending, table, residual))
        result = _new(layout, x)
        for job in backend.ended_jobs(params, x.stride(), weight.stride(), ending, get_num_threads()):
            _run(job, x, weight, bias, result, table, residual)
        return result

    return product


def _has_layout(tensor: Tensor, layout: Layout) -> bool:
    """A GPU also needs it aligned."""
    axes = zip(*layout, tensor.stride(), strict=True)
    return all(size == 1 or due == stride for size, due, stride in axes) and (
        tensor.is_cpu or not tensor.data_ptr() % 16
    )
