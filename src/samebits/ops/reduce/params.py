"""The options of `reduce`, checked and in the exact form that both back ends take."""

import enum
import functools
import math
from typing import Any, NamedTuple

import numpy as np

from samebits.core.arrays import FLOATS, NARROW_FLOATS, type_name

MAX_LENGTH = 2**31  # of the reduced axis: the sums of `formulas.digits` then fit an int64
MAX_VALUES = 2**35

# Both are in the order of OpenCV's constants.
OPERATIONS = "sum", "avg", "max", "min", "sum2"
DEPTHS = "uint8", "int8", "uint16", "int16", "int32", "float32", "float64", "float16"

SOURCE_TYPES = frozenset({*DEPTHS, "bfloat16"})
RESULT_TYPES = SOURCE_TYPES | {"int64"}
# The `spacing` and `min_normal` of `formulas.totals.rounded`.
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


class ReduceParams(NamedTuple):
    dim: int
    op: str
    method: Method
    divisor: int
    shape: tuple[int, ...]  # of the result
    dtype: str  # of the result
    precision: tuple[float, float] | None  # for a float result
    limits: tuple[int, int] | None  # for an integer one


def name_or_depth(dtype: Any) -> str | int:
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
def reduce_params(
    shape: tuple[int, ...],
    source: str,
    dim: int,
    op: str | int,
    dtype: str | int | None,
    out_dtype: str | None,
) -> ReduceParams:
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
    return ReduceParams(dim, op, method, divisor, result_shape, result, _PRECISIONS.get(result), limits)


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
    name = dtype if dtype in RESULT_TYPES else _name_of(dtype)
    if name not in RESULT_TYPES:
        raise TypeError(f"dtype must be one of {', '.join(sorted(RESULT_TYPES))}, got {name}")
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
