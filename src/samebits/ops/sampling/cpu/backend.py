"""Sampling on the CPU. Resizing is two passes: along the rows, and then down the columns."""

import math

import numpy as np

from samebits.ops.layers.cpu.arrays import ZEROS, computable, in_values, new_like
from samebits.ops.layers.lines import Step, lines_of
from samebits.ops.layers.params import Shape, dense_strides, is_channels_last, planned
from samebits.ops.sampling.cpu import grid as grid_tasks, resizing
from samebits.ops.sampling.params import GridParams, InterpolateParams
from samebits.runtime.cpu import team

VALUES_PER_TASK = 8192


def interpolate(x: np.ndarray, params: InterpolateParams) -> np.ndarray:
    x = computable(x)
    if not x.size:
        return new_like(x, params.shape)
    channels_last, source = is_channels_last(x.shape, x.strides), x
    threads = team.threads_for(x.size + math.prod(params.shape), VALUES_PER_TASK)
    for axis, sizes in (3, params.width), (2, params.height):
        shape = (*source.shape[:axis], *params.shape[axis:])
        list_taps, resize = _pass(params, axis, shape, source.strides, channels_last, x.itemsize, threads)
        offsets, weights = (np.empty((sizes.outputs, sizes.taps + 1), dtype) for dtype in (np.int64, x.dtype))
        list_taps(offsets, weights)
        resize(source, result := new_like(x, shape, channels_last), offsets, weights)
        source = result
    return source


@planned
def _pass(
    params: InterpolateParams,
    axis: int,
    shape: Shape,
    strides: Shape,
    channels_last: bool,
    size: int,
    threads: int,
) -> tuple[team.Job, team.Job]:
    sizes = params.width if axis == 3 else params.height
    x_strides = in_values(strides, size)
    y_strides = dense_strides(shape, channels_last)
    order = (0, 2, 3, 1) if channels_last else (0, 1, 2, 3)
    ordered, *both = (tuple(each[at] for at in order) for each in (shape, x_strides, y_strides))
    lines = lines_of(ordered, order.index(axis), order.index(axis) + 1, *both)
    assert lines is not None  # there are only three other axes
    lines = lines._replace(line=Step(sizes.outputs, x_strides[axis], y_strides[axis]))
    cut, whole = (lines.line, lines.inner) if lines.inner.y_stride == 1 else (lines.inner, lines.line)
    together = max(VALUES_PER_TASK // whole.size, 1)
    tasks = lines.outer.size * lines.middle.size * -(-cut.size // together)
    return (
        resizing.list_taps(
            (ZEROS[size], ZEROS[4], sizes, params.order, params.antialias, x_strides[axis]), 1, 1
        ),
        resizing.resize_lines((ZEROS[size], lines, sizes.taps, params.antialias, together), tasks, threads),
    )


def grid_sample(x: np.ndarray, grid: np.ndarray, params: GridParams) -> np.ndarray:
    x, grid = computable(x), computable(grid)
    y = new_like(x, params.shape)
    _grid_job(params, x.strides, grid.strides, x.itemsize, team.threads_for(y.size, VALUES_PER_TASK // 4))(
        x, grid, y
    )
    return y


@planned
def _grid_job(params: GridParams, x_strides: Shape, grid_strides: Shape, size: int, threads: int) -> team.Job:
    images, samples = params.shape[0], math.prod(params.shape[2:])
    together = min(max(images * samples // (2 * threads), 16), grid_tasks.MAX_SAMPLES)
    options = int(params.is_nearest), params.padding, int(params.align_corners)
    x_view = params.x_shape, in_values(x_strides, size)
    grid_view = params.shape[2:], in_values(grid_strides, size)
    return grid_tasks.sample_grid(
        (ZEROS[size], *x_view, *grid_view, options, together), images * -(-samples // together), threads
    )
