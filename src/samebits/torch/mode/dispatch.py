"""All that the mode needs of PyTorch's private interface.

The mode is a dispatch key that a thread turns on. Unlike a `TorchDispatchMode`, a key ranks above autograd.
So it sees `conv2d` or attention whole in every grad mode, before PyTorch picks a way for the device, and an
exact operation falls through it without leaving C++.
"""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch

# PyTorch sets this key aside for a mode outside its own tree, and has no kernels for it.
_KEY_NAME = "DeferredInit"
_KEY: Any = torch._C._parse_dispatch_key(_KEY_NAME)
_LIBRARIES: dict[str, torch.library.Library] = {}  # a registration lasts as long as its library

Operation = torch._ops.OpOverload

intercept: Callable[[bool], None] = functools.partial(torch._C._dispatch_tls_set_dispatch_key_included, _KEY)
is_intercepting: Callable[[], bool] = functools.partial(torch._C._dispatch_tls_is_dispatch_key_included, _KEY)
is_autocasting: Callable[[], bool] = torch._C._is_any_autocast_enabled
is_tracing: Callable[[], bool] = torch._C._is_tracing
backward_pass: Callable[[], int] = torch._C._current_graph_task_id
"""Its number, or -1 outside of one."""


def overloads() -> Iterator[str]:
    """Every name that the dispatcher knows, such as "aten::add.Tensor", but for those of named tensors."""
    for name in torch._C._dispatch_get_all_op_names():
        if "name" not in name.partition(".")[2].lower():
            yield name


def operation(overload: str) -> Operation:
    namespace, _, rest = overload.partition("::")
    name, _, variant = rest.partition(".")
    return getattr(getattr(getattr(torch.ops, namespace), name), variant or "default")


def register(overload: str, kernel: Callable[..., Any] = torch.library.fallthrough_kernel) -> None:
    """Unless it has one, from an attempt that was interrupted."""
    if not torch._C._dispatch_has_kernel_for_dispatch_key(overload, _KEY):
        namespace, _, name = overload.partition("::")
        _library(namespace).impl(name, kernel, _KEY_NAME)


def register_fallback(kernel: Callable[..., Any]) -> None:
    """For every other operation, also those defined later. It gets the operation, and then its arguments."""
    if not torch._C._dispatch_has_backend_fallback(_KEY):
        _library("_").fallback(kernel, _KEY_NAME)


def _library(namespace: str) -> torch.library.Library:
    if namespace not in _LIBRARIES:
        _LIBRARIES[namespace] = torch.library.Library(namespace, "IMPL")
    return _LIBRARIES[namespace]
