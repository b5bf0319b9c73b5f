"""Tells the versions of another library's function apart."""

import ast
import functools
import hashlib
import inspect
import textwrap
from types import CodeType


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


def has_digest(function: object, digests: str) -> bool:
    """`digests` has a word for each version that is known."""
    code = getattr(function, "__code__", None)
    return code is not None and digest_of(code) in digests.split()
