"""`topk` and `sort` on the CPU. Threads take whole lines, or the piles of a long one."""

import math

import numpy as np

from samebits.core.host_memory import new_result
from samebits.ops.ordering.cpu.piles import rank_in_piles
from samebits.ops.ordering.cpu.ranking import rank_line
from samebits.ops.ordering.params import OrderParams
from samebits.runtime.cpu import threads
from samebits.runtime.cpu.jit import kernel
from samebits.runtime.cpu.keys import sortable

VALUES_PER_THREAD = 50_000
MAX_INSERTED = 16  # so few stay sorted as they come
MIN_ROOM = 256  # of a list, beyond eight times what is kept
MAX_ROOM = 150_000  # a longer list would be sorted outside the cache


def first_ones(x: np.ndarray, params: OrderParams) -> tuple[np.ndarray, np.ndarray]:
    x = np.atleast_1d(x)
    *others, length = (lines := x.swapaxes(params.axis, -1)).shape
    rows, shape = sortable(lines).reshape(math.prod(others), length), (*others, params.kept)
    values, order = new_result(shape, rows.dtype, x), new_result(shape, np.int64, x)
    if order.size:
        _rank_all(rows, params.descending, values.reshape(len(rows), -1), order.reshape(len(rows), -1))
    if params.axis != x.ndim - 1:
        values, order = (np.ascontiguousarray(each.swapaxes(params.axis, -1)) for each in (values, order))
    values = values.astype(x.dtype.newbyteorder("="), copy=False)
    return (values, order) if params.shape else (values.reshape(()), order.reshape(()))


def _rank_all(rows: np.ndarray, descending: bool, values: np.ndarray, order: np.ndarray) -> None:
    length, kept = rows.shape[1], order.shape[1]
    room = 0 if kept <= MAX_INSERTED else min(8 * kept + MIN_ROOM, length)

    def rank_between(start: int, stop: int) -> None:
        _rank(rows[start:stop], descending, room, values[start:stop], order[start:stop])

    if room <= MAX_ROOM:
        threads.parallel_for(rank_between, len(rows), 1 + VALUES_PER_THREAD // length)
    else:
        for line, *results in zip(rows, values, order, strict=True):
            rank_in_piles(line, descending, *results)


@kernel
def _rank(rows: np.ndarray, descending: bool, room: int, values: np.ndarray, order: np.ndarray) -> None:
    merits = np.empty(room if room else order.shape[1], np.int64)
    for row in range(len(rows)):
        rank_line(rows[row], descending, room == 0, merits, values[row], order[row])
