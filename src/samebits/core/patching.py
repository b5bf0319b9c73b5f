"""Changes to other libraries that hold for the whole process, and can be undone."""

import contextlib
import threading
from collections.abc import Callable, Iterable
from typing import Any

Replacements = Iterable[tuple[Any, str, Any]]
"""Each an owner, the name of its attribute, and a value."""


class Patch:
    """What each `patch_` function returns."""

    def __init__(self, switches: "Switches") -> None:
        self._switches = switches

    def undo(self) -> None:
        """The library is itself again once every patch of it is undone. A second call does nothing."""
        self._switches.release(self)

    def __enter__(self) -> "Patch":
        return self

    def __exit__(self, *_: object) -> None:
        self.undo()


class Switches:
    """The first user throws them, all or none, and the last to leave puts them back."""

    def __init__(self, throw: Callable[[contextlib.ExitStack], None]) -> None:
        self._throw, self._lock, self._undo = throw, threading.Lock(), contextlib.ExitStack()
        self._users: set[Patch] = set()

    def thrown(self) -> Patch:
        with self._lock:
            if not self._users:
                with contextlib.ExitStack() as stack:
                    self._throw(stack)
                    self._undo.push(stack.pop_all())
            self._users.add(patch := Patch(self))
        return patch

    def release(self, patch: Patch) -> None:
        with self._lock:
            self._users.discard(patch)
            if not self._users:
                self._undo.close()


def replace(stack: contextlib.ExitStack, replacements: Replacements) -> None:
    for owner, name, value in replacements:
        stack.callback(setattr, owner, name, getattr(owner, name))
        setattr(owner, name, value)
