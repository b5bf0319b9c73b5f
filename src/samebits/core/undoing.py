"""Takes changes back, wherever Ctrl-C strikes.

Python can raise `KeyboardInterrupt` as any function starts and after any call, so also between a change and
the `try` or `ExitStack` that should guard it, and in the middle of cleaning up.
"""

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

T = TypeVar("T")

Replacements = Iterable[tuple[Any, str, Any]]
"""Each an owner, the name of its attribute, and a value."""


class Undo:
    """A step is noted before its change is made. It must do no harm if it runs without that, or twice."""

    def __init__(self) -> None:
        self._steps: list[tuple[Any, ...]] = []

    def note(self, *step: Any) -> None:
        """A function and its arguments."""
        self._steps.append(step)

    def replace(self, replacements: Replacements) -> None:
        for owner, name, value in replacements:
            self._steps.append((setattr, owner, name, getattr(owner, name)))
            setattr(owner, name, value)

    def run(self) -> None:
        """The last step first. If interrupted, another call goes on from there."""
        steps = self._steps
        while steps:
            step = steps[-1]
            step[0](*step[1:])
            del steps[-1]


def undoing(work: Callable[[Undo], T]) -> T:
    """Takes back what `work` noted, however it ends."""
    undo = Undo()
    try:
        return work(undo)
    finally:
        try:
            undo.run()
        finally:
            undo.run()
