"""The rules by the names of their operations."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

F = TypeVar("F", bound=Callable[..., Any])


class Rule(NamedTuple):
    function: Callable[..., Any]  # it writes to no argument
    # A quicker way for the in-place form than to copy the function's result. It may return NotImplemented.
    in_place: Callable[..., Any] | None = None
    is_copy: bool = False  # so autograd may record its steps as they are


RULES: dict[str, Rule] = {}
"""A name covers its overloads, unless it names one, and its in-place form."""


def rule(
    names: str, *, in_place: Callable[..., Any] | None = None, is_copy: bool = False
) -> Callable[[F], F]:
    def register(function: F) -> F:
        RULES.update(dict.fromkeys(names.split(), Rule(function, in_place, is_copy)))
        return function

    return register
