"""What the back ends plan a call with, once for each set of shapes and options."""

import functools
import math
from collections.abc import Callable
from typing import Any, TypeVar

F = TypeVar("F", bound=Callable[..., Any])


def planned(function: F) -> F:
    """Remembers what follows from shapes and options, for more layers than a detector has."""
    return functools.lru_cache(maxsize=2048)(function)  # type: ignore[return-value]


def dense_strides(shape: tuple[int, ...], channels_last: bool = False) -> tuple[int, ...]:
    """In values."""
    if channels_last:
        image, row, column, channel = dense_strides((shape[0], shape[2], shape[3], shape[1]))
        return image, channel, row, column
    return tuple(math.prod(max(size, 1) for size in shape[axis + 1 :]) for axis in range(len(shape)))
