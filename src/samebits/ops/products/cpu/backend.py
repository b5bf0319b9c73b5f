"""Products on the CPU: plans the jobs for a shape once, and hands them to the team."""

import math
from typing import NamedTuple

import numpy as np

from samebits.core.planning import planned
from samebits.ops.chains.params import Ending
from samebits.ops.layers.cpu.arrays import computable, dense, in_values, new_like
from samebits.ops.layers.params import Shape
from samebits.ops.products.attention import Part, score_lines
from samebits.ops.products.cpu import depthwise, gemm, packing
from samebits.ops.products.params import Product, ProductParams
from samebits.ops.rows.cpu.backend import weigh_scores
from samebits.runtime.cpu import team
from samebits.runtime.cpu.jit import plain

STEPS_PER_THREAD = 200_000  # multiply-adds
STEPS_PER_VALUE = 16  # that take as long as it does to read or write one


class _Steps(NamedTuple):
    multiply: team.Job
    pack: team.Job | None = None  # first
    packed_values: int = 0


def multiply(x: np.ndarray, w: np.ndarray, bias: np.ndarray | None, params: ProductParams) -> np.ndarray:
    x, w, bias = computable(x), computable(w), None if bias is None else dense(bias)
    threads = team.threads_for(_work(params), STEPS_PER_THREAD)
    products, channels_last = _plan(params, x.strides, w.strides, x.itemsize, threads)
    y = new_like(x, params.shape, channels_last)
    for run, pack, packed_values in products:
        weights = w
        if pack is not None:
            pack(w, weights := np.empty(packed_values, w.dtype))
        run(x, weights, bias, y)
    return y


@planned
def ended_jobs(
    params: ProductParams, x_strides: Shape, w_strides: Shape, ending: Ending, most_threads: int
) -> list[team.Job]:
    """In float32, from packed weights, with the filters last in the result. Strides count values.

    Each takes x, w, the bias, the result, and the ending's table and residual.
    """
    threads = min(max(_work(params) // STEPS_PER_THREAD, 1), most_threads)
    return [
        (each.is_depthwise and depthwise.job(each, 4, threads)) or gemm.job(each, 4, threads, ending)
        for each in params.layout(x_strides, w_strides, True).products
    ]


def attend(
    query: np.ndarray, key: np.ndarray, value: np.ndarray, mask: np.ndarray | None, part: Part
) -> np.ndarray:
    scores = multiply(query, key, None, part.scores)
    if mask is None:
        lines = score_lines(part, (), ())
    else:
        distinct = mask[tuple([slice(None if stride else 1) for stride in mask.strides])]
        mask = np.asarray(np.where(distinct, 0, np.float32("-inf")) if mask.dtype == bool else distinct)
        mask = plain(mask, scores.dtype)
        if score_lines(part, mask.shape, in_values(mask.strides, mask.itemsize)) is None:
            mask = np.broadcast_to(mask, scores.shape).copy()
        lines = score_lines(part, mask.shape, in_values(mask.strides, mask.itemsize))
    assert lines is not None
    weigh_scores(scores, mask, lines, part.weighting)
    return multiply(scores, value, None, part.sums)


def repeat_heads(array: np.ndarray, count: int) -> np.ndarray:
    return array.repeat(count, -3)


concatenate = np.concatenate


@planned
def _work(params: ProductParams) -> int:
    values = sum(map(math.prod, (params.x_shape, params.w_shape, params.shape)))
    return math.prod(params.shape) * params.terms + STEPS_PER_VALUE * values


@planned
def _plan(
    params: ProductParams, x_strides: Shape, w_strides: Shape, size: int, threads: int
) -> tuple[list[_Steps], bool]:
    products, channels_last = params.layout(in_values(x_strides, size), in_values(w_strides, size))
    return [_steps(each, size, threads) for each in products if math.prod(params.shape)], channels_last


def _steps(product: Product, size: int, threads: int) -> _Steps:
    if product.is_depthwise and (job := depthwise.job(product, size, threads)):
        return _Steps(job)
    if not product.terms or product.term_stride is not None:
        return _Steps(gemm.job(product, size, threads))
    pack, product = packing.job(product, size, threads)
    return _Steps(
        gemm.job(product, size, threads), pack, product.group.size * product.filters.size * product.terms
    )
