"""Convolutions. A line is an image with one row, and a volume's depth counts as channels."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from samebits.runtime.entry import EAGER
from samebits.torch.mode.rules.operands import in_floats, only_floats, per_axis
from samebits.torch.mode.rules.table import rule

Sizes = Sequence[int]


def conv2d(x: Tensor, weight: Tensor, *others: Any) -> Tensor:
    if weight.ndim == x.ndim == 4 and weight.stride(1) < weight.stride(3):
        x = x.contiguous(memory_format=torch.channels_last)  # in PyTorch, such weights give such a result
    return EAGER["conv2d"](x, weight, *others)


def _plain(
    rank: int,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = (1,),
    padding: Sizes | str = (0,),
    dilation: Sizes = (1,),
    groups: int = 1,
) -> Tensor:
    stride, dilation = per_axis(stride, rank), per_axis(dilation, rank)
    padding = padding if isinstance(padding, str) else per_axis(padding, rank)
    if rank == 2:
        return conv2d(only_floats(x), weight, bias, stride, padding, dilation, groups)
    _check_ranks(rank, x, weight)
    if rank == 1:
        around = padding if isinstance(padding, str) else [0, *padding]
        options = [1, *stride], around, [1, *dilation], groups
        return _plain(2, x.unsqueeze(-2), weight.unsqueeze(-2), bias, *options).squeeze(-2)
    if isinstance(padding, str):
        extra = dilation[0] * (weight.size(2) - 1) * (padding == "same")
        ends = extra // 2, extra - extra // 2
    else:
        ends, padding = (padding[0], padding[0]), padding[1:]
    kernel = weight.transpose(1, 2).flatten(1, 2)
    return _by_planes(
        lambda planes: _plain(2, planes, kernel, bias, stride[1:], padding, dilation[1:], groups),
        torch.nn.functional.pad(x, (0, 0, 0, 0, *ends)),
        (weight.size(2), stride[0], dilation[0]),
        groups,
    )


def _transposed(
    rank: int,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = (1,),
    padding: Sizes = (0,),
    extra: Sizes = (0,),
    groups: int = 1,
    dilation: Sizes = (1,),
) -> Tensor:
    stride, padding, extra, dilation = (per_axis(each, rank) for each in (stride, padding, extra, dilation))
    if rank == 2:
        return EAGER["conv_transpose2d"](
            only_floats(x), weight, bias, stride, padding, extra, groups, dilation
        )
    _check_ranks(rank, x, weight)
    if rank == 1:
        options = [1, *stride], [0, *padding], [0, *extra], groups, [1, *dilation]
        return _transposed(2, x.unsqueeze(-2), weight.unsqueeze(-2), bias, *options).squeeze(-2)
    spaced = x.new_zeros(*x.shape[:-3], (x.size(-3) - 1) * stride[0] + 1, *x.shape[-2:])
    spaced[..., :: stride[0], :, :] = x
    end = dilation[0] * (weight.size(2) - 1) - padding[0]
    kernel = weight.flip(2).unflatten(0, (groups, -1)).movedim(3, 1).flatten(0, 2)
    return _by_planes(
        lambda planes: _transposed(
            2, planes, kernel, bias, stride[1:], padding[1:], extra[1:], groups, dilation[1:]
        ),
        torch.nn.functional.pad(spaced, (0, 0, 0, 0, end, end + extra[0])),
        (weight.size(2), 1, dilation[0]),
        groups,
    )


def _check_ranks(rank: int, x: Tensor, weight: Tensor) -> None:
    if rank not in (1, 3) or weight.ndim != rank + 2 or x.ndim not in (rank + 1, rank + 2):
        raise ValueError(
            f"shapes {tuple(x.shape)} and {tuple(weight.shape)} are no {rank}-D input and weight"
        )


def _by_planes(
    convolve: Callable[[Tensor], Tensor], x: Tensor, window: tuple[int, int, int], groups: int
) -> Tensor:
    """Each plane of the result comes from an image whose channels run over group, depth and channel."""
    if x.ndim == 4:
        return _by_planes(convolve, x[None], window, groups)[0]
    taps, stride, dilation = window
    windows = x.unfold(2, dilation * (taps - 1) + 1, stride)[..., ::dilation]
    planes = windows.unflatten(1, (groups, x.size(1) // groups)).permute(0, 3, 1, 6, 2, 4, 5)
    return (
        convolve(planes.flatten(2, 4).flatten(0, 1))
        .unflatten(0, planes.shape[:2])
        .transpose(1, 2)
        .contiguous()
    )


def _define(rank: int) -> None:
    rule(f"conv{rank}d")(lambda *args: _plain(rank, *args))
    rule(f"conv_transpose{rank}d")(lambda *args: _transposed(rank, *args))


for _rank in 1, 2, 3:
    _define(_rank)


@rule("convolution _convolution")
def convolution(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Sizes,
    padding: Sizes,
    dilation: Sizes,
    is_transposed: bool,
    extra: Sizes,
    groups: int,
    *_: bool,
) -> Tensor:
    if is_transposed:
        return _transposed(weight.ndim - 2, x, weight, bias, stride, padding, extra, groups, dilation)
    return _plain(weight.ndim - 2, x, weight, bias, stride, padding, dilation, groups)


@rule("col2im")
@in_floats(1)
def fold(x: Tensor, size: Sizes, kernel: Sizes, dilation: Sizes, padding: Sizes, stride: Sizes) -> Tensor:
    """Each pixel adds its values from +0, in the order of the kernel's taps."""
    shape = torch.ops.aten.col2im(x.to("meta"), size, kernel, dilation, padding, stride).shape
    padded = x.new_zeros(*shape[:-2], size[0] + 2 * padding[0], size[1] + 2 * padding[1])
    windows = padded
    for axis in 0, 1:
        reach = dilation[axis] * (kernel[axis] - 1) + 1
        windows = windows.unfold(len(shape) - 2 + axis, reach, stride[axis])[..., :: dilation[axis]]
    taps = x.reshape(*shape[:-2], *kernel, *windows.shape[-4:-2])
    for row in range(kernel[0]):
        for column in range(kernel[1]):
            windows[..., row, column] += taps[..., row, column, :, :]
    return padded.narrow(-2, padding[0], size[0]).narrow(-1, padding[1], size[1]).contiguous()
