"""Fused steps for Triton's interpreter, whose own round twice and sum in any order."""

import ctypes

import numpy as np
import triton.language as tl
from triton.runtime.interpreter import TensorHandle

_c_fma = ctypes.CFUNCTYPE(*[ctypes.c_double] * 4)(("fma", ctypes.CDLL("libm.so.6")))


def _fused(a: np.ndarray, b: np.ndarray, c: np.ndarray) -> np.ndarray:
    if c.dtype == np.float64:
        return np.vectorize(_c_fma, "d")(a, b, c)
    product = a.astype(np.float64) * b
    total = product + c
    part = total - product
    error = (product - (total - part)) + (c - part)
    # Rounding to odd on the way makes the two roundings act as one.
    inexact = np.abs(error) > 0
    bits = (total.view(np.int64) - (inexact & ((error > 0) != (total > 0)))) | inexact
    return bits.view(np.float64).astype(np.float32)


def _as_tensor(values: np.ndarray, like: tl.tensor) -> tl.tensor:
    return tl.tensor(TensorHandle(values, like.dtype), like.type)


def fma(a: tl.tensor, b: tl.tensor, c: tl.tensor) -> tl.tensor:
    return _as_tensor(_fused(a.handle.data, b.handle.data, c.handle.data), c)


def chain(a: tl.tensor, b: tl.tensor, total: tl.tensor) -> tl.tensor:
    values = total.handle.data
    for column, row in zip(a.handle.data.T, b.handle.data, strict=True):
        values = _fused(column[:, None], row, values)
    return _as_tensor(values, total)
