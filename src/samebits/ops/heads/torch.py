"""An op takes `image_size` as numbers, or `image_sizes` as a tensor. A function has one name for both."""

from collections.abc import Callable
from typing import Any

from samebits.runtime.bindings import as_tensor


def traced_with_image_size(op: Callable[..., Any], image_size: Any, **arguments: Any) -> Any:
    if image_size is None or (
        isinstance(image_size, (list, tuple)) and not isinstance(image_size[0], (list, tuple))
    ):
        return op(image_size=image_size, **arguments)
    return op(image_sizes=as_tensor(image_size), **arguments)


def kernel_with_image_size(function: Callable[..., Any], image_sizes: Any = None, **arguments: Any) -> Any:
    if image_sizes is not None:
        arguments["image_size"] = image_sizes
    return function(**arguments)
