"""Checks an `out` argument, and fills one that is on the CPU."""

import sys
from types import SimpleNamespace
from typing import Any

import numpy as np

from samebits.core.operands import Operand, receive, same_device

_MAX_OVERLAP_STEPS = 10**6  # NumPy's exact test can take exponential time


def receive_out(out: Any, dtypes: frozenset[str], source: Any, operand: Operand) -> Operand:
    """`source` is the array that `operand` was made of."""
    if isinstance(out, (list, tuple)):
        raise TypeError(f"out must be a NumPy array or a PyTorch tensor, got {type(out).__name__}")
    target = receive("out", out, dtypes)
    same_device((operand, target))
    if (out.requires_grad or out.is_neg()) if target.is_tensor else not out.flags.writeable:
        raise ValueError("out must be writable, and must not require a gradient")
    memory = _outline(out)
    try:
        if _repeats_itself(memory):
            raise ValueError("out must not overlap itself, as a broadcast array does")
        if not isinstance(source, (list, tuple)) and _overlap(memory, _outline(source)):
            raise ValueError(f"out must not overlap {operand.name}")
    except np.exceptions.TooHardError:
        raise ValueError("out has strides for which an overlap cannot be ruled out") from None
    return target


def fill(out: Any, result: Any) -> None:
    """`result` is of the same library as `out`, or a tensor."""
    if isinstance(out, np.ndarray):
        out[...] = np.asarray(result)
    else:
        out.copy_(result)


def note_write(out: Any) -> None:
    """A kernel's write must count as one, or autograd would use a saved tensor that has changed."""
    sys.modules["torch"].autograd.graph.increment_version(out)


def _outline(array: Any) -> np.ndarray:
    """A NumPy array at the same addresses, on whatever device. Its values are never read."""
    if isinstance(array, np.ndarray):
        return array
    size = array.element_size()
    interface = {
        "data": (array.data_ptr() or size, True),
        "shape": tuple(array.shape),
        "strides": tuple([stride * size for stride in array.stride()]),
        "typestr": f"|V{size}",
        "version": 3,
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface))


def _overlap(first: np.ndarray, second: np.ndarray) -> bool:
    return np.shares_memory(first, second, _MAX_OVERLAP_STEPS)  # type: ignore[arg-type]


def _repeats_itself(array: np.ndarray) -> bool:
    """If two values share memory, then along some axis a first slice meets a later one."""
    if array.flags.forc:
        return False
    slices = [np.moveaxis(array, axis, 0) for axis in range(array.ndim)]
    return any(_overlap(each[:1], each[1:]) for each in slices)
