"""Finds the syntax tree of a function."""

import ast
import functools
import inspect
import linecache
from collections.abc import Iterator
from types import CodeType, FunctionType


def tree_of(function: FunctionType) -> ast.FunctionDef:
    """The cache is keyed by the code in memory, so a file that says something else must not be compiled."""
    code = function.__code__
    source = "".join(linecache.getlines(code.co_filename, function.__globals__))
    known, tree = _functions_in(source).get(code.co_firstlineno, (None, None))
    if tree is None or known != code:
        raise RuntimeError(
            f"cannot compile {function.__qualname__}: {code.co_filename} is missing, or has changed since "
            "it was imported. Start Python again"
        )
    return tree


@functools.cache
def _functions_in(source: str) -> dict[int, tuple[CodeType, ast.FunctionDef]]:
    """By their first lines."""
    module = ast.parse(source)
    codes = {each.co_firstlineno: each for each in _codes_in(compile(module, "", "exec", dont_inherit=True))}
    lines = {(each.decorator_list or [each])[0].lineno: each for each in _definitions(module)}
    return {line: (codes[line], tree) for line, tree in lines.items() if line in codes}


def _definitions(node: ast.AST) -> Iterator[ast.FunctionDef]:
    for each in (*getattr(node, "body", ()), *getattr(node, "orelse", ())):
        if isinstance(each, ast.FunctionDef):
            yield each
        yield from _definitions(each)


def _codes_in(code: CodeType) -> Iterator[CodeType]:
    for each in filter(inspect.iscode, code.co_consts):
        if each.co_name.isidentifier():
            yield each
            yield from _codes_in(each)


@functools.cache
def assigned_in(node: ast.AST) -> tuple[str, ...]:
    names = (each for each in ast.walk(node) if isinstance(each, ast.Name))
    return tuple(dict.fromkeys(each.id for each in names if isinstance(each.ctx, ast.Store)))
