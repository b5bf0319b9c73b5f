"""Loads a function of the user's by its name."""

import os
import pkgutil
import sys
from collections.abc import Callable
from typing import Any

import typer


def own_function(name: str) -> Callable[..., Any]:
    """`name` is such as "module:function"."""
    if os.getcwd() not in sys.path:
        sys.path.insert(0, os.getcwd())  # as `python -m` does
    try:
        function = pkgutil.resolve_name(name)
    except Exception as error:  # importing runs the user's code
        raise typer.BadParameter(f"cannot load {name}: {type(error).__name__}: {error}") from None
    if not callable(function):
        raise typer.BadParameter(f"{name} must be a function, got {type(function).__name__}")
    return function
