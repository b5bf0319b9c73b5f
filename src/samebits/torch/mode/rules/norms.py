"""Softmax and the norms."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from samebits.runtime.entry import EAGER
from samebits.torch.mode.refusals import RefusalError
from samebits.torch.mode.rules.casts import cast
from samebits.torch.mode.rules.functions import applied
from samebits.torch.mode.rules.operands import Dims, widened
from samebits.torch.mode.rules.sums import Type, mean, moments, total
from samebits.torch.mode.rules.table import rule

Affine = Tensor | None
WithMoments = tuple[Tensor, Tensor, Tensor]


@rule("softmax special_softmax")
def softmax(x: Tensor, dim: int, dtype: Type = None) -> Tensor:
    return EAGER["softmax"](cast(x, dtype), dim)


@rule("_softmax")
def softmax_perhaps_wide(x: Tensor, dim: int, to_float32: bool) -> Tensor:
    return softmax(x, dim, torch.float32 if to_float32 else None)


@rule("_safe_softmax")
def softmax_or_zeros(x: Tensor, dim: int, dtype: Type = None) -> Tensor:
    return softmax(x, dim, dtype).masked_fill_(x.isneginf().all(dim, True), 0)


@rule("log_softmax special_log_softmax")
def log_softmax(x: Tensor, dim: int, dtype: Type = None) -> Tensor:
    x = cast(x, dtype)
    if not x.numel():
        return x.clone()
    lowered = widened(x) - (widened(x).amax(dim, True) + 0.0)  # the peak's zero is +0
    return (lowered - applied("log", total(applied("exp", lowered), dim, True))).to(x.dtype).contiguous()


@rule("_log_softmax")
def log_softmax_perhaps_wide(x: Tensor, dim: int, to_float32: bool) -> Tensor:
    return log_softmax(x, dim, torch.float32 if to_float32 else None)


@rule("layer_norm")
def layer_norm(
    x: Tensor, shape: Sequence[int], weight: Affine = None, bias: Affine = None, eps: float = 1e-5, *_: bool
) -> Tensor:
    return EAGER["layer_norm"](x, shape, weight, bias, eps)


@rule("group_norm")
def group_norm(
    x: Tensor, groups: int, weight: Affine = None, bias: Affine = None, eps: float = 1e-5, *_: bool
) -> Tensor:
    return EAGER["group_norm"](x, groups, weight, bias, eps)


@rule("batch_norm")
def batch_norm(
    x: Tensor,
    weight: Affine,
    bias: Affine,
    centre: Affine,
    variance: Affine,
    training: bool,
    _: float,
    eps: float,
    *__: bool,
) -> Tensor:
    if training and centre is None and len(x) == 1:  # so timm standardises weights
        return group_norm(x, x.size(1), weight, bias, eps)
    if training:
        raise RefusalError(
            "in training, or without running statistics, each image's result depends on the rest of its "
            "batch. Call model.eval()"
        )
    return EAGER["batch_norm"](x, centre, variance, weight, bias, False, None, eps)


@rule("instance_norm")
def instance_norm(
    x: Tensor,
    weight: Affine,
    bias: Affine,
    centre: Affine,
    variance: Affine,
    own_moments: bool,
    _: float,
    eps: float,
    *__: bool,
) -> Tensor:
    if own_moments and centre is None:
        return group_norm(x, x.size(1), weight, bias, eps)
    return batch_norm(x, weight, bias, centre, variance, own_moments, 0, eps)


@rule("rms_norm")
def rms_norm(x: Tensor, shape: Sequence[int], weight: Affine = None, eps: float | None = None) -> Tensor:
    if not shape or list(x.shape[-len(shape) :]) != list(shape):
        raise ValueError(f"normalized_shape {tuple(shape)} must end the input's shape, {tuple(x.shape)}")
    wide = widened(x)
    square = mean(wide * wide, list(range(-len(shape), 0)), True)
    scaled = wide * applied("rsqrt", square + (torch.finfo(wide.dtype).eps if eps is None else eps))
    return (scaled if weight is None else scaled * weight).to(x.dtype)


def _mean_and_inverse_deviation(x: Tensor, dim: Dims, eps: float, keepdim: bool) -> tuple[Tensor, Tensor]:
    variance, centre = moments(x, dim, 0, keepdim)
    return centre.to(x.dtype), applied("rsqrt", variance + eps).to(x.dtype)


@rule("native_layer_norm")
def layer_norm_and_moments(
    x: Tensor, shape: Sequence[int], weight: Affine, bias: Affine, eps: float
) -> WithMoments:
    dims = list(range(-len(shape), 0))
    return layer_norm(x, shape, weight, bias, eps), *_mean_and_inverse_deviation(x, dims, eps, True)


@rule("native_group_norm")
def group_norm_and_moments(
    x: Tensor, weight: Affine, bias: Affine, images: int, channels: int, pixels: int, groups: int, eps: float
) -> WithMoments:
    rows = x.reshape(images, groups, channels // groups * pixels)
    return group_norm(x, groups, weight, bias, eps), *_mean_and_inverse_deviation(rows, 2, eps, False)


@rule("native_batch_norm _native_batch_norm_legit.default _native_batch_norm_legit.out")
def batch_norm_and_moments(x: Tensor, *others: Any) -> WithMoments:
    """Only training has moments to return."""
    result, (training, _, eps) = batch_norm(x, *others), others[4:]
    if not training:
        return result, x.new_empty(0), x.new_empty(0)
    return result, *_mean_and_inverse_deviation(x, [0, *range(2, x.ndim)], eps, False)


@rule("_native_batch_norm_legit.no_stats _native_batch_norm_legit.no_stats_out")
def batch_norm_without_statistics(x: Tensor, weight: Affine, bias: Affine, *others: Any) -> WithMoments:
    return batch_norm_and_moments(x, weight, bias, None, None, *others)


@rule("_native_batch_norm_legit_no_training")
def batch_norm_in_inference(x: Tensor, *others: Any) -> WithMoments:
    return batch_norm_and_moments(x, *others[:4], False, *others[4:])
