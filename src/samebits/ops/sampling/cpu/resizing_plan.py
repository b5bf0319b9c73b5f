"""Resizing on the CPU is two passes: along the rows, and then down the columns. Its gradient goes back."""

import math

import numpy as np

from samebits.core.planning import planned
from samebits.ops.layers.cpu.arrays import ZEROS, computable, new_like
from samebits.ops.layers.lines import Step, lines_of
from samebits.ops.layers.params import Shape, is_channels_last
from samebits.ops.sampling.cpu import resizing
from samebits.ops.sampling.params import InterpolateParams
from samebits.runtime.cpu import team

VALUES_PER_TASK = 8192
VALUES_BETWEEN = 2**18  # the two passes, for each thread
_MAX_KEPT_WEIGHTS = 2**14  # of an axis. More are listed again for each call

Taps = tuple[np.ndarray, np.ndarray]
"""Two tables with a row for each output: a count and its pixels; a divisor and their weights."""


def interpolate(x: np.ndarray, params: InterpolateParams) -> np.ndarray:
    return _resized(computable(x), params, False)


def interpolate_backward(grad: np.ndarray, params: InterpolateParams) -> np.ndarray:
    return _resized(computable(grad), params, True)


def _resized(x: np.ndarray, params: InterpolateParams, backward: bool) -> np.ndarray:
    """A few planes at a time, so that what lies between the passes stays in a cache."""
    shape = params.x_shape if backward else params.shape
    if not x.size:
        return new_like(x, shape)
    channels_last, size = is_channels_last(x.shape, x.strides), x.itemsize
    result = new_like(x, shape, channels_last)
    threads = team.threads_for(x.size + result.size, VALUES_PER_TASK)
    between = new_like(x, _between(params, channels_last, threads), channels_last)
    first, second = (2, 3) if backward else (3, 2)
    taps = {axis: _taps_of(params, axis, size, backward) for axis in (2, 3)}

    def run(axis: int, source: np.ndarray, target: np.ndarray) -> None:
        ending = taps[axis][0].shape[1], params.antialias and not backward, backward
        job = _pass(axis, target.shape, source.strides, target.strides, channels_last, size, ending, threads)
        job(source, target, *taps[axis])

    images, channels = between.shape[:2]
    for image in range(0, shape[0], images):
        for channel in range(0, shape[1], channels):
            part = slice(image, image + images), slice(channel, channel + channels)
            run(first, x[part], middle := between[: shape[0] - image, : shape[1] - channel])
            run(second, middle, result[part])
    return result


@planned
def _between(params: InterpolateParams, channels_last: bool, threads: int) -> Shape:
    (images, channels, height, _), width = params.x_shape, params.shape[3]
    planes = max(VALUES_BETWEEN * threads // (height * width), 1)
    channels = channels if channels_last else min(planes, channels)
    return min(max(planes // channels, 1), images), channels, height, width


def _taps_of(params: InterpolateParams, axis: int, size: int, backward: bool) -> Taps:
    sizes = params.width if axis == 3 else params.height
    is_kept = max(sizes.outputs * sizes.taps, sizes.size) <= _MAX_KEPT_WEIGHTS
    return (_kept_taps if is_kept else _taps)(params, axis, size, backward)


def _taps(params: InterpolateParams, axis: int, size: int, backward: bool) -> Taps:
    sizes = params.width if axis == 3 else params.height
    pixels, weights = (
        np.zeros((sizes.outputs, sizes.taps + 1), kind) for kind in (np.int64, ZEROS[size].dtype)
    )
    resizing.list_taps((ZEROS[size], ZEROS[4], sizes, params.order, params.antialias), 1, 1)(pixels, weights)
    return _transposed(pixels, weights, sizes.size, params.antialias) if backward else (pixels, weights)


_kept_taps = planned(_taps)


@np.errstate(all="ignore")
def _transposed(pixels: np.ndarray, weights: np.ndarray, side: int, divides: bool) -> Taps:
    """With a row for each pixel. The outputs that read it are a range."""
    outputs, taps = np.nonzero(np.arange(pixels.shape[1] - 1) < pixels[:, :1])
    read, every = pixels[outputs, taps + 1], np.arange(side)
    firsts = np.searchsorted(pixels[np.arange(len(pixels)), pixels[:, 0]], every)
    counts = np.searchsorted(pixels[:, 1], every, "right") - firsts
    readers = np.column_stack([counts, firsts[:, None] + np.arange(counts.max())])
    shares = np.zeros(readers.shape, weights.dtype)
    own = weights[outputs, taps + 1]
    # At an edge, several of an output's taps are clamped to one pixel. This adds them in order.
    np.add.at(shares, (read, outputs - firsts[read] + 1), own / weights[outputs, 0] if divides else own)
    return readers, shares


@planned
def _pass(
    axis: int,
    shape: Shape,
    strides: Shape,
    y_strides: Shape,
    channels_last: bool,
    size: int,
    ending: tuple[int, bool, bool],
    threads: int,
) -> team.Job:
    """`ending` is the length of a row of the tables, whether to divide, and whether a zero becomes +0."""
    order = (0, 2, 3, 1) if channels_last else (0, 1, 2, 3)
    ordered, *both = (tuple(each[at] for at in order) for each in (shape, strides, y_strides))
    lines = lines_of(ordered, order.index(axis), order.index(axis) + 1, *both)
    assert lines is not None  # there are only three other axes
    lines = lines._replace(line=Step(shape[axis], strides[axis], y_strides[axis]))
    if lines.inner.y_stride == size:  # the lanes are adjacent in the result
        block = lines.inner.size, 1, max(VALUES_PER_TASK // lines.inner.size, 1)
    else:
        lanes = resizing.LINES
        block = lanes * max(VALUES_PER_TASK // (lanes * shape[axis]), 1), shape[axis], shape[axis]
    parts = -(-lines.inner.size // block[0]), -(-shape[axis] // block[2])
    zero = ZEROS[size] if ending[2] else -ZEROS[size]
    tasks = lines.outer.size * lines.middle.size * math.prod(parts)
    return resizing.resize_lines((zero, lines, *ending[:2], block, parts), tasks, threads)
