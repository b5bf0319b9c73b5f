"""Sums, means and extremes of rows or columns, correctly rounded."""

import enum
import functools
import math
from typing import Any, NamedTuple

import numpy as np

from samebits.ops.destination import fill, note_write, receive_out
from samebits.ops.entry import operator
from samebits.ops.operands import (
    FLOATS,
    NARROW_FLOATS,
    Array,
    Operand,
    backend_for,
    deliver,
    receive,
    type_name,
)
from samebits.ops.options import integer

MAX_LENGTH = 2**31  # of the reduced axis: the sums of `formulas.digits` then fit an int64
MAX_VALUES = 2**35

# Both are in the order of OpenCV's constants.
OPERATIONS = "sum", "avg", "max", "min", "sum2"
DEPTHS = "uint8", "int8", "uint16", "int16", "int32", "float32", "float64", "float16"

_SOURCES = frozenset({*DEPTHS, "bfloat16"})
_RESULTS = _SOURCES | {"int64"}
# The `spacing` and `least_normal` of `formulas.totals.rounded`.
_PRECISIONS = {
    "float16": (1.5 * 2**42, 2.0**-14),
    "bfloat16": (1.5 * 2**45, 2.0**-126),
    "float32": (1.5 * 2**29, 2.0**-126),
    "float64": (0.0, 0.0),
}


class Method(enum.IntEnum):
    """How the first stage takes a value in. The names in brackets are those of `formulas.totals`."""

    SMALL = 0  # into an int32, which is exact for `MAX_DEPTH` values
    WHOLE = 1  # into a float64, likewise
    WATCHED = 2  # into a float64, with its magnitude noted (`bounded`)
    CARRIED = 3  # into a total (`add`)
    SPLIT = 4  # a square that float64 cannot hold, into a total (`square`)
    EXTREME = 5


MAX_DEPTH = 2**15


class Reducing(NamedTuple):
    """The options of `reduce`, checked."""

    dim: int
    op: str
    method: Method
    divisor: int
    shape: tuple[int, ...]  # of the result
    dtype: str  # of the result
    precision: tuple[float, float] | None  # for a float result
    limits: tuple[int, int] | None  # for an integer one


@operator
def reduce(src: Array, dim: int, op: str | int = "sum", dtype: Any = None, *, out: Array = None) -> Array:
    """Reduce a matrix to one row or one column, as OpenCV's `reduce` does, but correctly rounded.

    The result is the exact sum, mean or sum of squares, rounded once to nearest even. So it does not depend
    on the order of the values, or on the device. Integer results saturate.

    Args:
        src: (H, W) or (H, W, C) floats, or integers of up to 16 bits, or int32.
        dim: 0 gives a row, (1, W) or (1, W, C). 1 gives a column, (H, 1) or (H, 1, C).
        op: "sum", "avg", "min", "max" or "sum2", or one of OpenCV's `REDUCE_` constants.
        dtype: the result's type: a name, a NumPy or PyTorch type, or an OpenCV depth such as `CV_32S`. With
            None or -1 it is that of `out`, else that of `src`, except that sums of integers are int64.
        out: where to write the result. It may be a view, but may not overlap `src`.

    Returns:
        The result, which is `out` if that was given. It carries no gradient.

    >>> reduce([[1e30, 1.0, -1e30], [0.1, 0.2, 0.3]], 1)
    array([[1. ],
           [0.6]])
    """
    source = _receive_source(src)
    target = None if out is None else receive_out(out, _RESULTS, src, source)
    operands = (source,) if target is None else (source, target)
    wanted = dtype if dtype is None or type(dtype) in (int, str) else _name_or_depth(dtype)
    if type(dim) is not int or type(op) not in (str, int):
        dim, op = integer("dim", dim), operation_name(op)
    plan = _checked(source.data.shape, source.dtype, dim, op, wanted, target and target.dtype)
    if target is not None and target.data.shape != plan.shape:
        raise ValueError(f"out must have shape {plan.shape}, got {tuple(target.data.shape)}")
    if plan.dtype == "bfloat16" and not any(operand.is_tensor for operand in operands):
        raise TypeError("dtype must not be bfloat16 for a NumPy array, since NumPy has no such type")

    backend = backend_for(operands)
    if source.gpu is not None:
        if target is not None:
            note_write(out)
        return backend.reduce(source.data, plan, out)
    result = deliver(backend.reduce(source.data, plan), operands, plan.dtype)
    if target is None:
        return result
    fill(out, result)
    return out


def _receive_source(src: Array) -> Operand:
    if isinstance(src, (list, tuple)):  # NumPy makes int64 of Python's integers
        src = receive("src", src).data
        if src.dtype == np.int64 and (src == src.astype(np.int32)).all():
            src = src.astype(np.int32)
    return receive("src", src, _SOURCES)


def _name_or_depth(dtype: Any) -> str | int:
    if isinstance(dtype, np.integer):
        return int(dtype)
    return _name_of(dtype) if isinstance(dtype, (type, np.dtype)) else type_name(dtype)


@functools.lru_cache(maxsize=256)
def _name_of(dtype: Any) -> str:
    try:
        return np.dtype(dtype).name
    except (TypeError, ValueError):
        return str(dtype)


@functools.lru_cache(maxsize=256)
def _checked(
    shape: tuple[int, ...],
    source: str,
    dim: int,
    op: str | int,
    dtype: str | int | None,
    out_dtype: str | None,
) -> Reducing:
    shape, op = tuple(shape), operation_name(op)
    if len(shape) not in (2, 3):
        raise ValueError(f"src must have shape (H, W) or (H, W, C), got {shape}")
    if dim not in (0, 1):
        raise ValueError(f"dim must be 0, for a row, or 1, for a column, got {dim}")
    result_shape = (*shape[:dim], 1, *shape[dim + 1 :])
    if shape[dim] > MAX_LENGTH or max(math.prod(shape), math.prod(result_shape)) > MAX_VALUES:
        raise ValueError(
            f"src must have at most {MAX_VALUES:,} values, and {MAX_LENGTH:,} along dim, got {shape}"
        )
    if shape[dim] == 0 and op not in ("sum", "sum2"):
        raise ValueError(f"the {op} of no values is not defined: src has shape {shape}, and dim is {dim}")

    result = _result_type(dtype, out_dtype or default_type(source, op))
    if out_dtype not in (None, result):
        raise TypeError(f"out must hold {result}, as dtype says, got {out_dtype}")
    if source in FLOATS and result not in FLOATS:
        raise TypeError(f"the result must be of a float type for a src of {source}, got {result}")
    limits = None if result in FLOATS else (np.iinfo(result).min, np.iinfo(result).max)
    method, divisor = _method(op, source, result), shape[dim] if op == "avg" else 1
    return Reducing(dim, op, method, divisor, result_shape, result, _PRECISIONS.get(result), limits)


def operation_name(op: Any) -> str:
    if isinstance(op, str) and op in OPERATIONS:
        return op
    if isinstance(op, (int, np.integer)) and not isinstance(op, bool) and 0 <= op < len(OPERATIONS):
        return OPERATIONS[op]
    raise ValueError(
        f"op must be 'sum', 'avg', 'max', 'min' or 'sum2', or OpenCV's 0 to 4 for them, got {op!r}"
    )


def default_type(source: str, op: str) -> str:
    return "int64" if source not in FLOATS and op in ("sum", "sum2") else source


def _result_type(dtype: str | int | None, default: str) -> str:
    if dtype is None or dtype == -1:
        return default
    if isinstance(dtype, int):
        if not 0 <= dtype < len(DEPTHS):  # later numbers mean different things in OpenCV 4 and 5
            raise ValueError(f"dtype must be -1 or an OpenCV depth from 0 to 7, such as CV_32S, got {dtype}")
        return DEPTHS[dtype]
    name = dtype if dtype in _RESULTS else _name_of(dtype)
    if name not in _RESULTS:
        raise TypeError(f"dtype must be one of {', '.join(sorted(_RESULTS))}, got {name}")
    return name


def _method(op: str, source: str, result: str) -> Method:
    """The cheapest that leaves almost nothing to the exact stage. None of them decides a bit."""
    if op in ("min", "max"):
        return Method.EXTREME
    if op == "sum2":
        if source in ("int32", "float64"):
            return Method.SPLIT
        return (
            Method.CARRIED if source in FLOATS else Method.SMALL if source.endswith("int8") else Method.WHOLE
        )
    if source in FLOATS:
        return Method.WATCHED if source in NARROW_FLOATS and result in NARROW_FLOATS else Method.CARRIED
    return Method.WHOLE if source == "int32" else Method.SMALL
