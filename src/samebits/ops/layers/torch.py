"""What the bindings of layers share. Dynamo reads this file's code, so it keeps to plain Python."""

from collections.abc import Callable
from typing import Any

from torch import Tensor


def shaped_as(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """A fake kernel that asks PyTorch's own function for the shape."""
    return lambda input, *others: input.new_empty(function(input, *others).shape)


def shaped_as_input(input: Tensor, *_: Any) -> Tensor:
    return input.new_empty(input.shape)


def listed(value: Any) -> Any:
    """One number as a list of it, which is what a schema takes."""
    return value if value is None or isinstance(value, (tuple, list)) else [value]
