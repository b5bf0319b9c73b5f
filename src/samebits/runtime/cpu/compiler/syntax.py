"""Finds the syntax tree of a function."""

import ast
import functools
import inspect
import os
from collections.abc import Iterator
from pathlib import Path
from types import CodeType, FunctionType

from samebits.runtime import IMPORTED_AT


def tree_of(function: FunctionType) -> ast.FunctionDef:
    """The cache is keyed by the code in memory, so a file that says something else must not be compiled."""
    code = function.__code__
    try:
        source, changed_at = Path(code.co_filename).read_bytes(), _changed_at(code.co_filename)
    except OSError as error:
        raise RuntimeError(f"cannot compile {function.__qualname__} without its source: {error}") from None
    # Bytecode alone would not do, since that of another patch release of Python may differ.
    if changed_at > IMPORTED_AT and code not in _codes_in(compile(source, "", "exec", dont_inherit=True)):
        raise RuntimeError(f"{code.co_filename} has changed since it was imported. Start Python again")
    return _functions_in(source)[code.co_firstlineno]


def _changed_at(path: str) -> float:
    return max(os.path.getmtime(path), os.path.getctime(path))  # an installer may set the first back


@functools.cache
def _functions_in(source: bytes) -> dict[int, ast.FunctionDef]:
    """By their first lines."""
    trees = _definitions(ast.parse(source))
    return {min([each.lineno, *(line.lineno for line in each.decorator_list)]): each for each in trees}


def _definitions(node: ast.AST) -> Iterator[ast.FunctionDef]:
    for each in (*getattr(node, "body", ()), *getattr(node, "orelse", ())):
        if isinstance(each, ast.FunctionDef):
            yield each
        yield from _definitions(each)


def _codes_in(code: CodeType) -> Iterator[CodeType]:
    for each in filter(inspect.iscode, code.co_consts):
        yield each
        yield from _codes_in(each)


@functools.cache
def assigned_in(node: ast.AST) -> tuple[str, ...]:
    names = (each for each in ast.walk(node) if isinstance(each, ast.Name))
    return tuple(dict.fromkeys(each.id for each in names if isinstance(each.ctx, ast.Store)))
