"""Softmax and the norms on the CPU: plans the jobs for a shape once, and hands them to the team."""

import math

import numpy as np

from samebits.core.planning import planned
from samebits.ops.layers.cpu.arrays import ZEROS, computable, dense, in_values, new_like
from samebits.ops.layers.lines import Lines, RowParams
from samebits.ops.layers.params import Shape
from samebits.ops.rows.cpu import kernels
from samebits.ops.rows.cpu.walks import walks_of
from samebits.ops.rows.params import ChannelParams, Weighting, moments_lines
from samebits.runtime.cpu import team

VALUES_PER_THREAD = 8192
MAX_CHANNELS_AT_ONCE = 4096

Optional = np.ndarray | None


def _threads(x: np.ndarray) -> int:
    return team.threads_for(x.size, VALUES_PER_THREAD)


def softmax(x: np.ndarray, params: RowParams) -> np.ndarray:
    return _by_rows(x, None, None, params, False)


def layer_norm(x: np.ndarray, weight: Optional, bias: Optional, params: RowParams) -> np.ndarray:
    return _by_rows(x, _dense(weight), _dense(bias), params, True)


def _dense(array: Optional) -> Optional:
    return None if array is None else dense(array)


def _by_rows(x: np.ndarray, weight: Optional, bias: Optional, params: RowParams, is_norm: bool) -> np.ndarray:
    x = computable(x)
    job = _row_job(params, x.strides, x.itemsize, is_norm, _threads(x))
    if job is None:
        return _by_rows(x.copy(), weight, bias, params, is_norm)
    job(x, y := new_like(x, params.shape), weight, bias)
    return y


@planned
def _row_job(params: RowParams, strides: Shape, size: int, is_norm: bool, threads: int) -> team.Job | None:
    lines = params.lines(in_values(strides, size))
    if lines is None:
        return None
    walks, tasks = walks_of(lines, size, lines.line.y_stride != 1)
    if is_norm:
        return kernels.normalize_rows((walks, params.eps), tasks, threads)
    return kernels.softmax_rows((walks, False, Weighting(1.0, -1)), tasks, threads)


def weigh_scores(scores: np.ndarray, mask: Optional, lines: Lines, weighting: Weighting) -> None:
    """In place. The mask has the type of the scores."""
    _weighing_job(lines, weighting, scores.itemsize, _threads(scores))(scores, scores, mask)


@planned
def _weighing_job(lines: Lines, weighting: Weighting, size: int, threads: int) -> team.Job:
    walks, tasks = walks_of(lines, size, False)
    return kernels.softmax_rows((walks, True, weighting), tasks, threads)


def normalize_channels(
    x: np.ndarray,
    means: Optional,
    variances: Optional,
    weight: Optional,
    bias: Optional,
    params: ChannelParams,
) -> np.ndarray:
    x = computable(x)
    if not x.size:
        return new_like(x, params.shape)
    plan = _channel_jobs(params, x.strides, x.itemsize, _threads(x))
    if plan is None:
        copy = new_like(x, params.shape, params.is_channels_last(x.strides))
        copy[...] = x
        return normalize_channels(copy, means, variances, weight, bias, params)
    channels_last, scale, *measuring = plan
    if measuring:
        means, variances = np.empty((2, *params.shape[:2]), x.dtype)
        measuring[0](x, means, variances)
        measuring[1](means, variances)
    y = new_like(x, params.shape, channels_last)
    scale(x, y, _dense(means), _dense(variances), _dense(weight), _dense(bias))
    return y


@planned
def _channel_jobs(
    params: ChannelParams, strides: Shape, size: int, threads: int
) -> tuple[bool, team.Job, *tuple[team.Job, ...]] | None:
    planes = params.planes(in_values(strides, size))
    if planes is None:
        return None
    images, channels, pixels, channels_last = planes
    if channels.y_stride == 1:
        wide = min(channels.size, MAX_CHANNELS_AT_ONCE)
        tall = max(2 * VALUES_PER_THREAD // wide, 16)
    else:
        tall = min(pixels.size, 2 * VALUES_PER_THREAD)
        wide = min(2 * VALUES_PER_THREAD // tall, MAX_CHANNELS_AT_ONCE)
    plan = ZEROS[size], planes[:3], channels.size * bool(params.groups), params.eps, (wide, tall)
    tasks = images.size * math.ceil(channels.size / wide) * math.ceil(pixels.size / tall)
    scale = kernels.scale_channels(plan, tasks, threads)
    if not params.groups:
        return channels_last, scale
    measure = kernels.measure_channels(
        *walks_of(moments_lines(planes), size, channels.y_stride == 1), threads
    )
    pool = kernels.pool_groups((ZEROS[size], channels.size // params.groups), images.size * params.groups, 1)
    return channels_last, scale, measure, pool
