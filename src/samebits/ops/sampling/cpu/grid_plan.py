"""Shares out the work on a grid's samples among tasks."""

import math
from typing import Any

import numpy as np

from samebits.core.planning import planned
from samebits.ops.layers.cpu.arrays import ZEROS, computable, new_like
from samebits.ops.layers.params import Shape, is_channels_last
from samebits.ops.sampling.cpu import grid_gradient
from samebits.ops.sampling.cpu.grid import sample_grid
from samebits.ops.sampling.cpu.places import MAX_SAMPLES, Sampling, Strides
from samebits.ops.sampling.params import LANES, GridParams, cells_of
from samebits.runtime.cpu import team

VALUES_PER_TASK = 2048
TILE_PIXELS, TILE_WIDTH = 4096, 1024  # with its margin, a tile of float64 fits the scratch memory


def grid_sample(x: np.ndarray, grid: np.ndarray, params: GridParams) -> np.ndarray:
    x, grid = computable(x), computable(grid)
    y, threads = new_like(x, params.shape), team.threads_for(math.prod(params.shape), VALUES_PER_TASK)
    _sampling_job(params, x.itemsize, threads, x.strides, grid.strides)(x, grid, y)
    return y


def grid_sample_backward(
    grad: np.ndarray, x: np.ndarray, grid: np.ndarray, params: GridParams, by_input: bool, by_grid: bool
) -> tuple[np.ndarray, np.ndarray]:
    grad, x, grid, count, cells = computable(grad), computable(x), computable(grid), len(x), cells_of(params)
    images = new_like(x, (count * by_input, *x.shape[1:]), is_channels_last(x.shape, x.strides))
    places, size = new_like(x, (count * by_grid, *grid.shape[1:])), x.itemsize
    threads = team.threads_for(grad.size + images.size // 8, VALUES_PER_TASK)
    entries = np.empty((grid.size // 2, grid_gradient.FRACTIONS + 2 * size), np.uint8)
    strides = x.strides, grid.strides, grad.strides
    _visiting_job(params, size, threads, *strides, by_grid and not params.is_nearest)(
        x, grid, places, grad, entries
    )
    if params.is_nearest:
        places.fill(0)
    elif not grad.size:
        places[...] = np.where(np.isnan(grid[: len(places)]).any(3, keepdims=True), np.nan, 0)
    if images.size:
        sort, add_up = _summing_jobs(params, size, threads, grad.strides[1], images.strides)
        starts, by_cell = np.zeros((count, cells + 2), np.int32), np.empty_like(entries)
        sort(entries, starts, by_cell)
        add_up(grad, by_cell, starts, images)
    return images, places


def _sampling(params: GridParams) -> Sampling:
    options = int(params.is_nearest), params.padding, int(params.align_corners)
    return Sampling._make([*params.x_shape[1:], math.prod(params.shape[2:]), params.shape[3], *options])


def _over_samples(params: GridParams, size: int, threads: int, x: Shape, grid: Shape) -> tuple[Any, int]:
    """A plan, from strides, and the count of its tasks."""
    images, sampling = params.shape[0], _sampling(params)
    together = min(max(images * sampling.samples // (2 * threads), 16), MAX_SAMPLES)
    parts, grid_strides = -(-sampling.samples // together), Strides(grid[0], grid[3], grid[1], grid[2])
    return (ZEROS[size], sampling, Strides(*x), grid_strides, together, parts), images * parts


@planned
def _sampling_job(params: GridParams, size: int, threads: int, x: Shape, grid: Shape) -> team.Job:
    return sample_grid(*_over_samples(params, size, threads, x, grid), threads)


@planned
def _visiting_job(
    params: GridParams, size: int, threads: int, x: Shape, grid: Shape, grad: Shape, by_grid: bool
) -> team.Job:
    plan, tasks = _over_samples(params, size, threads, x, grid)
    return grid_gradient.visit_samples((*plan, Strides(*grad), params.shape[1] * by_grid), tasks, threads)


@planned
def _summing_jobs(
    params: GridParams, size: int, threads: int, channel_stride: int, result: Shape
) -> tuple[team.Job, team.Job]:
    (images, channels, height, width), sampling, cells = params.x_shape, _sampling(params), cells_of(params)
    groups, columns = -(-channels // LANES), min(width, TILE_WIDTH)
    bands = -(-threads // (images * groups))
    rows = min(max(TILE_PIXELS // (columns + 2), 1), -(-height // bands))
    tiles = -(-height // rows), -(-width // columns), groups
    plan = ZEROS[size], sampling, channel_stride, Strides(*result), cells, rows, columns, *tiles
    return (
        grid_gradient.sort_samples(
            (sampling.samples, cells, grid_gradient.FRACTIONS + 2 * size), images, threads
        ),
        grid_gradient.sum_tiles(plan, images * math.prod(tiles), threads),
    )
