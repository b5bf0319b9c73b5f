"""Replaces another library's function only while it has the code that the replacement was tested against."""

import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch

from samebits.core.digests import has_digest
from samebits.torch.compiled.capture import THREAD

Original = Callable[..., Any]


class Replacement(NamedTuple):
    owner: Any
    name: str
    function: Callable[..., Any]  # it takes the original first
    digests: str  # of the versions that are known


def is_known(replacement: Replacement) -> bool:
    return has_digest(getattr(replacement.owner, replacement.name, None), replacement.digests)


def if_known(*replacements: Replacement) -> Iterator[tuple[Any, str, Callable[..., Any]]]:
    """All of them, or none."""
    if all(map(is_known, replacements)):
        for owner, name, function, _ in replacements:
            yield owner, name, _in_compiled_calls(function, getattr(owner, name))


@functools.cache
def _in_compiled_calls(function: Callable[..., Any], original: Callable[..., Any]) -> Callable[..., Any]:
    def either(*args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_dynamo_compiling() or THREAD.captures is not None:
            return function(original, *args, **kwargs)
        return original(*args, **kwargs)

    return either


def captured(function: Callable[..., Any], module: torch.nn.Module, *args: Any) -> Any:
    if torch.compiler.is_dynamo_compiling():
        return function(module, *args)
    assert THREAD.captures is not None
    return THREAD.captures.of(module, function)(module, *args)
