"""An op takes `image_size` as numbers, or `image_sizes` as a tensor. A function has one name for both."""

from collections.abc import Callable
from typing import Any

import torch

from samebits.core.arrays import unlisted
from samebits.runtime.bindings import as_tensor


def size_argument(name: str, size: Any) -> dict[str, Any]:
    """`size` under the one of the op's two names that takes it."""
    if size is None or (isinstance(size, (list, tuple)) and not isinstance(size[0], (list, tuple))):
        return {name: size}
    if isinstance(size, (list, tuple)) and any(isinstance(each, torch.SymInt) for each in unlisted(size)):
        size = torch.tensor(
            size, dtype=torch.float64
        )  # through NumPy, a dynamic size would become a constant
    return {f"{name}s": as_tensor(size)}


def traced_with_image_size(op: Callable[..., Any], image_size: Any, **arguments: Any) -> Any:
    return op(**size_argument("image_size", image_size), **arguments)


def kernel_with_image_size(function: Callable[..., Any], image_sizes: Any = None, **arguments: Any) -> Any:
    if image_sizes is not None:
        arguments["image_size"] = image_sizes
    return function(**arguments)
