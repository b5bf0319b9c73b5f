"""Activations that take more than one of the functions, and dropout."""

import torch
from torch import Tensor

from samebits.torch.mode import refusals
from samebits.torch.mode.refusals import RefusalError
from samebits.torch.mode.rules.arithmetic import divide
from samebits.torch.mode.rules.extremes import clamp
from samebits.torch.mode.rules.functions import applied
from samebits.torch.mode.rules.operands import Number, in_floats, widened
from samebits.torch.mode.rules.table import rule


@rule("relu", in_place=lambda x: torch.threshold_(x, 0, 0))
def relu(x: Tensor) -> Tensor:
    """PyTorch's own keeps -0 on a CPU only. This is a comparison, which gives +0."""
    return torch.threshold(x, 0, 0)


@rule("threshold")
def threshold(x: Tensor, limit: Number, value: Number) -> Tensor:
    return torch.threshold(widened(x), limit, value).to(x.dtype)


@rule("hardtanh")
def hardtanh(x: Tensor, least: Number = -1, greatest: Number = 1) -> Tensor:
    return clamp(x, least, greatest) if x.is_floating_point() else torch.ops.aten.hardtanh(x, least, greatest)


@rule("relu6")
def relu6(x: Tensor) -> Tensor:
    return relu(x).clamp_max_(6)


@rule("hardsigmoid")
@in_floats(1)
def hardsigmoid(x: Tensor) -> Tensor:
    return divide(relu6(x + 3), 6)


@rule("hardswish")
@in_floats(1)
def hardswish(x: Tensor) -> Tensor:
    return divide(relu6(x + 3).mul_(x), 6)


@rule("leaky_relu")
@in_floats(1)
def leaky_relu(x: Tensor, slope: Number = 0.01) -> Tensor:
    return torch.nn.functional.leaky_relu(x, slope)  # a comparison and one product


@rule("prelu")
@in_floats(2)
def prelu(x: Tensor, weight: Tensor) -> Tensor:
    return torch.prelu(x, weight)


@rule("elu")
@in_floats(1)
def elu(x: Tensor, alpha: Number = 1, scale: Number = 1, input_scale: Number = 1) -> Tensor:
    return torch.where(x > 0, x * scale, applied("expm1", x * input_scale) * (alpha * scale))


@rule("selu")
def selu(x: Tensor) -> Tensor:
    return elu(x, 1.6732632423543772, 1.0507009873554805)


@rule("celu")
def celu(x: Tensor, alpha: Number = 1.0) -> Tensor:
    return elu(x, alpha, 1, 1 / alpha)


@rule("gelu")
def gelu(x: Tensor, *, approximate: str = "none") -> Tensor:
    if approximate not in ("none", "tanh"):
        raise ValueError(f'approximate must be "none" or "tanh", got {approximate!r}')
    return applied("gelu" if approximate == "none" else "gelu_tanh", x)


@rule("softplus")
@in_floats(1)
def softplus(x: Tensor, beta: Number = 1, limit: Number = 20) -> Tensor:
    scaled = x * beta
    return torch.where(scaled > limit, x, divide(applied("softplus", scaled), beta))


@rule("log_sigmoid")
def log_sigmoid(x: Tensor) -> Tensor:
    return -applied("softplus", -x)


@rule("glu")
@in_floats(1)
def glu(x: Tensor, dim: int = -1) -> Tensor:
    if x.size(dim) % 2:
        raise ValueError(f"dim {dim} must have an even size, got shape {tuple(x.shape)}")
    values, gates = x.tensor_split(2, dim)
    return values * applied("sigmoid", gates)


@rule("hardshrink")
@in_floats(1)
def hardshrink(x: Tensor, limit: Number = 0.5) -> Tensor:
    return x.masked_fill(x.abs() <= limit, 0)


@rule("softshrink")
@in_floats(1)
def softshrink(x: Tensor, limit: Number = 0.5) -> Tensor:
    return (x - x.sign() * limit).masked_fill(x.abs() <= limit, 0)


def dropout(x: Tensor, p: float, train: bool | None) -> Tensor:
    if p and train is not False:
        raise RefusalError(refusals.RANDOM)
    return x


rule("dropout feature_dropout alpha_dropout feature_alpha_dropout", in_place=dropout, is_copy=True)(dropout)


@rule("native_dropout", is_copy=True)
def dropout_and_mask(x: Tensor, p: float, train: bool | None) -> tuple[Tensor, Tensor]:
    return dropout(x, p, train).clone(), torch.ones_like(x, dtype=torch.bool)
