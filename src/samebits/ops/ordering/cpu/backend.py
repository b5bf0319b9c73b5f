"""`topk` and `sort` on the CPU, by the radix sort that ranks boxes."""

import math

import numpy as np

from samebits.ops.ordering.params import OrderParams
from samebits.runtime.cpu import threads
from samebits.runtime.cpu.jit import kernel
from samebits.runtime.cpu.keys import key_of, sortable
from samebits.runtime.cpu.radix import rank_rows

VALUES_PER_THREAD = 50_000

_LEAST_KEY, _GREATEST_KEY = np.iinfo(np.int64).min, np.iinfo(np.int64).max


def first_ones(x: np.ndarray, params: OrderParams) -> tuple[np.ndarray, np.ndarray]:
    x = np.atleast_1d(x)
    *others, length = (lines := x.swapaxes(params.axis, -1)).shape
    rows = sortable(lines).reshape(math.prod(others), length)
    order = np.empty((math.prod(others), params.kept), np.int64)
    if order.size:
        threads.parallel_for(
            lambda start, stop: _rank(rows[start:stop], -params.descending, order[start:stop]),
            len(rows),
            1 + VALUES_PER_THREAD // length,
        )
    indices = np.ascontiguousarray(order.reshape(*others, params.kept).swapaxes(params.axis, -1))
    values = np.ascontiguousarray(np.take_along_axis(x, indices, params.axis), x.dtype.newbyteorder("="))
    if values.dtype.kind == "f":
        values[np.isnan(values)] = np.nan
    return values.reshape(params.shape), indices.reshape(params.shape)


@kernel
def _rank(rows: np.ndarray, flip: int, order: np.ndarray) -> None:
    """The greatest key ranks first here, and belongs to the least value unless `flip` has all bits set."""
    keys = np.empty(rows.shape[1], np.int64)
    for row in range(len(rows)):
        for place in range(len(keys)):
            keys[place] = key_of(rows[row, place]) ^ flip
        for place, index in enumerate(rank_rows(keys, _LEAST_KEY, _GREATEST_KEY, order.shape[1])):
            order[row, place] = index
