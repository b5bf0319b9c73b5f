"""Makes Triton's interpreter about three times as quick, by sparing it work that changes nothing."""

import dataclasses

import numpy as np
import triton.language as tl
from triton.runtime import interpreter

_run, _call = interpreter.InterpretedFunction.run, interpreter.InterpretedFunction.__call__
_reduce = interpreter.ReduceOps.apply_impl
_patched = set()  # in this launch: for Triton's own functions, for ours, or both


def _run_afresh(function, *arguments, **options):
    _patched.clear()
    return _run(function, *arguments, **options)


def _call_patching_once(function, *arguments, **options):
    """It would patch `triton.language` again for every call of a device function."""
    is_tritons = function.fn.__module__.startswith("triton.")
    if is_tritons in _patched:
        return function.rewrite()(*arguments, **options)
    _patched.add(is_tritons)
    return _call(function, *arguments, **options)


def _reduce_or_at_once(reduction, inputs):
    """It would take `tl.reduce_or` a value at a time."""
    if reduction.combine_fn is not tl.standard._or_combine:
        return _reduce(reduction, inputs)
    values = np.bitwise_or.reduce(inputs[0].handle.data, reduction.axis, keepdims=reduction.keep_dims)
    return reduction.to_tensor(values, inputs[0].dtype)


def speed_up():
    interpreter.InterpretedFunction.run = _run_afresh
    interpreter.InterpretedFunction.__call__ = _call_patching_once
    interpreter.ReduceOps.apply_impl = _reduce_or_at_once
    # It would test each integer operation for overflow, and then drop the answer unless `debug` is on.
    builder = interpreter.interpreter_builder
    builder.options = dataclasses.replace(builder.options, sanitize_overflow=False)
