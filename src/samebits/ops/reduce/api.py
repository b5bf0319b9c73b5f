"""Sums, means and extremes of rows or columns, correctly rounded."""

from typing import Any, cast

import numpy as np

from samebits.core.arrays import Array, ArrayT, Like
from samebits.core.destination import fill, note_write, receive_out
from samebits.core.operands import Operand, deliver, receive
from samebits.core.options import integer
from samebits.ops.reduce.params import (
    RESULT_TYPES,
    SOURCE_TYPES,
    name_or_depth,
    operation_name,
    reduce_params,
)
from samebits.runtime.backends import backends_of
from samebits.runtime.entry import operator, replayed

backend_for = backends_of("samebits.ops.reduce")


@operator
@replayed
def reduce(
    src: Like[ArrayT], dim: int, op: str | int = "sum", dtype: Any = None, *, out: Array | None = None
) -> ArrayT:
    """Reduce a matrix to one row or one column, as OpenCV's `reduce` does, but correctly rounded.

    The result is the exact sum, mean or sum of squares, rounded once to nearest even. So it does not depend
    on the order of the values, or on the device. Integer results saturate.

    Args:
        src: (H, W) or (H, W, C) floats, or integers of up to 16 bits, or int32. At most 2^35 values, and
            2^31 along `dim`.
        dim: 0 gives a row, (1, W) or (1, W, C). 1 gives a column, (H, 1) or (H, 1, C).
        op: "sum", "avg", "min", "max" or "sum2" (the sum of squares), or one of OpenCV's `REDUCE_` constants.
        dtype: the result's type: any that `src` may have, or int64, but a float type for floats. It is a
            name, a NumPy or PyTorch type, or an OpenCV depth from `CV_8U` to `CV_16F`. With None or -1 it is
            that of `out`, else that of `src`, except that "sum" and "sum2" of integers are int64.
        out: where to write the result. It may be a view, even of the same matrix, but may not overlap `src`.

    Returns:
        The result, which is `out` if that was given. It carries no gradient. Over an empty axis the sums
        are 0, and the other operations raise.

    >>> reduce([[1e30, 1.0, -1e30], [0.1, 0.2, 0.3]], 1)
    array([[1. ],
           [0.6]])
    """
    source = _receive_source(src)
    target = None if out is None else receive_out(out, RESULT_TYPES, src, source)
    operands = (source,) if target is None else (source, target)
    wanted = dtype if dtype is None or type(dtype) in (int, str) else name_or_depth(dtype)
    if type(dim) is not int or type(op) not in (str, int):
        dim, op = integer("dim", dim), operation_name(op)
    params = reduce_params(source.data.shape, source.dtype, dim, op, wanted, target and target.dtype)
    if target is not None and target.data.shape != params.shape:
        raise ValueError(f"out must have shape {params.shape}, got {tuple(target.data.shape)}")
    if params.dtype == "bfloat16" and not any(operand.is_tensor for operand in operands):
        raise TypeError("dtype must not be bfloat16 for a NumPy array, since NumPy has no such type")

    backend = backend_for(operands)
    if source.gpu is not None:
        if target is not None:
            note_write(out)
        return backend.reduce(source.data, params, out)
    result = deliver(backend.reduce(source.data, params), operands, params.dtype)
    if target is None:
        return result
    fill(out, result)
    return cast("ArrayT", out)


def _receive_source(src: Any) -> Operand:
    if isinstance(src, (list, tuple)):  # NumPy makes int64 of Python's integers
        src = receive("src", src).data
        if src.dtype == np.int64 and (src == src.astype(np.int32)).all():
            src = src.astype(np.int32)
    return receive("src", src, SOURCE_TYPES)
