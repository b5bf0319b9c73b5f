"""Replaces another library's function only while it has the code that the replacement was tested against."""

import ast
import functools
import hashlib
import inspect
import textwrap
from collections.abc import Callable, Iterator
from types import CodeType
from typing import Any, NamedTuple

import torch

from samebits.torch.compiled.capture import THREAD

Original = Callable[..., Any]


class Replacement(NamedTuple):
    owner: Any
    name: str
    function: Callable[..., Any]  # it takes the original first
    digests: str  # of the versions that are known


@functools.cache
def digest_of(code: CodeType) -> str:
    """Comments, the docstring and the signature have no say."""
    try:
        (function,) = ast.parse(textwrap.dedent(inspect.getsource(code))).body
    except (OSError, SyntaxError):
        return "unreadable"
    statements = [each for each in getattr(function, "body", ()) if not _is_text(each)]
    return hashlib.sha256("\n".join(map(ast.unparse, statements)).encode()).hexdigest()[:8]


def _is_text(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)


def is_known(replacement: Replacement) -> bool:
    code = getattr(getattr(replacement.owner, replacement.name, None), "__code__", None)
    return code is not None and digest_of(code) in replacement.digests.split()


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
