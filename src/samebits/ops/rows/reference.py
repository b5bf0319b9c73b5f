"""Softmax and the norms by the book."""

from typing import Any

import numpy as np

from samebits.ops.layers.reference import decay, finished, fma, widened

LANES = 1024


def row_sum(terms: np.ndarray) -> np.ndarray:
    """Along the last axis, which stays."""
    lanes = np.zeros((*terms.shape[:-1], LANES), terms.dtype)
    for first in range(0, terms.shape[-1], LANES):
        dealt = terms[..., first : first + LANES]
        lanes[..., : dealt.shape[-1]] += dealt
    while lanes.shape[-1] > 1:
        lanes = np.add(*np.split(lanes, 2, -1))
    return lanes


@np.errstate(all="ignore")
def softmax(input: np.ndarray, dim: int, *, dtype: Any = None) -> np.ndarray:
    input = input.astype(dtype or input.dtype)
    x = np.moveaxis(np.atleast_1d(widened(input)), dim, -1)
    terms = decay(x - x.max(-1, keepdims=True, initial=-np.inf))
    return finished(np.moveaxis(terms * (1 / row_sum(terms)), -1, dim), input.dtype).reshape(input.shape)


def _moments(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    mean = row_sum(x) / x.shape[-1]
    return mean, row_sum(np.square(x - mean)) / x.shape[-1]


def _or(values: np.ndarray | None, default: int, shape: tuple[int, ...]) -> Any:
    return default if values is None else widened(values).reshape(shape)


@np.errstate(all="ignore")
def layer_norm(
    input: np.ndarray,
    normalized_shape: Any,
    weight: np.ndarray | None = None,
    bias: np.ndarray | None = None,
    eps: float = 1e-5,
) -> np.ndarray:
    x = widened(input).reshape(*input.shape[: -np.size(normalized_shape)], np.prod(normalized_shape))
    mean, variance = _moments(x)
    result = fma((x - mean) * (1 / np.sqrt(variance + eps)), _or(weight, 1, (-1,)), _or(bias, 0, (-1,)))
    return finished(result, input.dtype).reshape(input.shape)


@np.errstate(all="ignore")
def batch_norm(
    input: np.ndarray,
    running_mean: np.ndarray,
    running_var: np.ndarray,
    weight: np.ndarray | None = None,
    bias: np.ndarray | None = None,
    training: bool = False,
    momentum: float | None = 0.1,
    eps: float = 1e-5,
) -> np.ndarray:
    shape = -1, *[1] * (input.ndim - 2)
    scale = 1 / np.sqrt(_or(running_var, 1, shape) + eps) * _or(weight, 1, shape)
    shift = fma(-_or(running_mean, 0, shape), scale, _or(bias, 0, shape))
    return finished(fma(widened(input), scale, shift), input.dtype)


@np.errstate(all="ignore")
def group_norm(
    input: np.ndarray,
    num_groups: int,
    weight: np.ndarray | None = None,
    bias: np.ndarray | None = None,
    eps: float = 1e-5,
) -> np.ndarray:
    result, members = np.empty(input.shape, input.dtype), input.shape[1] // num_groups
    for place, image in enumerate(widened(input) if input.size else ()):
        means, variances = (
            each[..., 0].astype(float) for each in _moments(image.reshape(num_groups, members, -1))
        )
        mean = sum(means.T) / members
        variance = sum(variances.T + np.square(means.T - mean)) / members
        mean, variance = (each.astype(image.dtype).repeat(members) for each in (mean, variance))
        result[place] = batch_norm(input[place : place + 1], mean, variance, weight, bias, eps=eps)[0]
    return result
