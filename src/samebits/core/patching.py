"""Changes to other libraries that hold for the whole process, and can be undone."""

import threading
from collections.abc import Callable

from samebits.core.undoing import Undo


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

    def __init__(self, throw: Callable[[Undo], None]) -> None:
        self._throw, self._lock, self._undo = throw, threading.RLock(), Undo()
        self._users: set[object] = set()

    def thrown(self) -> Patch:
        self._throw_for(patch := Patch(self))
        return patch

    def throw_until(self, undo: Undo) -> None:
        undo.note(self.release, undo)
        self._throw_for(undo)

    def _throw_for(self, user: object) -> None:
        with self._lock:
            try:
                if not self._users:
                    self._undo.run()  # what an interrupted user has left
                    self._throw(self._undo)
                self._users.add(user)
            except BaseException:
                self.release(user)
                raise

    def release(self, user: object) -> None:
        with self._lock:
            self._users.discard(user)
            if not self._users:
                self._undo.run()
