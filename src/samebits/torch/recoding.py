"""Gives another library's function new code, and takes it back.

Models and other libraries hold on to such functions, so rebinding names would miss them, and undoing it would
miss those taken meanwhile. Instead each function keeps its identity.
"""

import contextlib
import importlib
import inspect
import types
import warnings
from collections.abc import Callable
from typing import Any

from samebits.core.patching import replace
from samebits.torch.fallback import ORIGINALS


def recode(stack: contextlib.ExitStack, module: str, stand_in: Any, script_warning: str) -> None:
    """The function of `module` with the name of `stand_in`. Its old self goes into `ORIGINALS`."""
    name = stand_in.__name__
    function = inspect.unwrap(getattr(importlib.import_module(module), name))
    fits = isinstance(function, types.FunctionType) and function.__closure__ is None
    if not fits or inspect.getargs(function.__code__) != inspect.getargs(stand_in.__code__):
        raise RuntimeError(
            f"{module}.{name} is not the function that samebits knows, so nothing was patched: "
            f"{module.partition('.')[0]} has changed it, or another library has replaced it"
        )
    original = types.FunctionType(function.__code__, function.__globals__, name, function.__defaults__)
    original.__annotations__, ORIGINALS[name] = function.__annotations__, original

    def prepare() -> Callable[..., Any]:
        warnings.warn(script_warning, stacklevel=2)
        return original

    # For a function with overloads, TorchScript skips the first, and reads the source through the second.
    for attribute, value in ("__prepare_scriptable__", prepare), ("__wrapped__", original):
        setattr(function, attribute, value)
        stack.callback(delattr, function, attribute)
    replace(stack, [(function, "__code__", stand_in.__code__)])
