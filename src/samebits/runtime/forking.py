"""Makes a fork wait for any thread that is importing or compiling our code.

The child would inherit that thread's locks without the thread, and hang at its own first call.
"""

import contextlib
import functools
import importlib
import logging  # noqa: F401  # A fork must take its lock after ours, so it must register before we do.
import os
import threading
from types import ModuleType
from typing import Any

_IMPORTING = threading.RLock()

LOCKS: list[Any] = []
"""Reentrant ones that a fork also takes, in the order in which they nest."""

_forking = threading.local()


@functools.cache
def load(module: str) -> ModuleType:
    """For what is imported on first use."""
    with _IMPORTING:
        return importlib.import_module(module)


def _before() -> None:
    _forking.held = held = contextlib.ExitStack()
    held.enter_context(_IMPORTING)
    for lock in LOCKS:
        held.enter_context(lock)


def _after() -> None:
    _forking.held.close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before, after_in_parent=_after, after_in_child=_after)
