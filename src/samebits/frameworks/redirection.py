"""Gives another library's function our code, if its own is one that the tests know.

The function keeps its identity, so whoever imported it earlier or keeps it in a class follows, and back.
"""

import inspect
import types
from collections.abc import Callable
from typing import Any

from samebits.core.digests import has_digest
from samebits.core.undoing import Undo


def unknown(package: str, version: str, function: str) -> RuntimeError:
    return RuntimeError(
        f"samebits does not know {function} of {package} {version}, so nothing was patched: that release is "
        "not one of those in docs/frameworks.md, or another library has replaced the function"
    )


def redirect(undo: Undo, module: types.ModuleType, name: str, digests: str, ours: Callable[..., Any]) -> None:
    """`ours` gets the original, and then every argument by name, with the original's defaults."""
    function: Any = getattr(module, name, None)
    if not has_digest(function, digests):
        package = __import__(module.__name__)
        raise unknown(package.__name__, package.__version__, f"{module.__name__}.{name}")
    original = types.FunctionType(function.__code__, function.__globals__, name, function.__defaults__)
    signature = inspect.signature(function)

    def call(*args: Any, **kwargs: Any) -> Any:
        bound = signature.bind(*args, **kwargs)
        bound.apply_defaults()
        return ours(original, **bound.arguments)

    # In this order, a call from another thread finds a whole function at every step.
    changes = {
        "__dict__": vars(function) | {"__signature__": signature},
        "__kwdefaults__": {"_samebits": call},
        "__code__": _forward.__code__,
    }
    undo.replace([(function, *change) for change in changes.items()])


def _forward(*args: Any, _samebits: Callable[..., Any], **kwargs: Any) -> Any:
    """It runs among the other library's globals, so its target comes as a default."""
    return _samebits(*args, **kwargs)
