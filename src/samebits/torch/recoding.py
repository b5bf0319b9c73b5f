"""Gives another library's function new code, and takes it back.

Models and other libraries hold on to such functions, so rebinding names would miss them, and undoing it would
miss those taken meanwhile. Instead each function keeps its identity.
"""

import functools
import importlib
import inspect
import sys
import types
import warnings
from typing import Any

from samebits.core.undoing import Undo
from samebits.torch.fallback import ORIGINALS


def recode(undo: Undo, module: str, stand_in: Any, script_warning: str) -> None:
    """The function of `module` with the name of `stand_in`. Its old self goes into `ORIGINALS`."""
    name = stand_in.__name__
    function = inspect.unwrap(getattr(sys.modules.get(module) or importlib.import_module(module), name))
    fits = isinstance(function, types.FunctionType) and function.__closure__ is None
    if not fits or not _take_the_same(function.__code__, stand_in):
        raise RuntimeError(
            f"{module}.{name} is not the function that samebits knows, so nothing was patched: "
            f"{module.partition('.')[0]} has changed it, or another library has replaced it"
        )
    original = types.FunctionType(function.__code__, function.__globals__, name, function.__defaults__)
    original.__annotations__, ORIGINALS[name] = function.__annotations__, original

    def prepare() -> Any:
        warnings.warn(script_warning, stacklevel=2)
        return original

    # For a function with overloads, TorchScript skips the first, and reads the source through the second.
    attributes = vars(function) | {"__prepare_scriptable__": prepare, "__wrapped__": original}
    undo.replace([(function, "__dict__", attributes), (function, "__code__", stand_in.__code__)])


@functools.cache
def _take_the_same(code: types.CodeType, stand_in: Any) -> bool:
    return inspect.getargs(code) == inspect.getargs(stand_in.__code__)
