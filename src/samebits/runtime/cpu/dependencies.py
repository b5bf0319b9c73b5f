"""Digests all that a kernel's machine code is made from, and nothing else.

That is its own code, and whatever the names in it stand for, followed to the end: other compiled functions,
intrinsics, and the values of constants, wherever those came from. It is read from the objects in memory, so
it describes what will be compiled. Comments and line numbers have no say.
"""

import functools
import hashlib
import linecache
import sys
from collections.abc import Iterator
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np
from numba.core.dispatcher import Dispatcher


class Helper:
    """A function that is compiled into the kernels that call it."""

    def __init__(self, function: Any, is_inlined: bool) -> None:
        self.py_func, self.is_inlined = function, is_inlined


def digest_of(kernel: Dispatcher) -> str:
    return hashlib.sha256("\0".join([_compiler(), *_Walk().value(kernel, False)]).encode()).hexdigest()


@functools.cache
def _compiler() -> str:
    """It is imported only for a kernel that the cache lacks, so its files stand for it."""
    files = sorted(Path(__file__).with_name("compiler").glob("*.py"))
    return hashlib.sha256(b"".join(each.read_bytes() for each in files)).hexdigest()


def _is_ours(module: str | None) -> bool:
    return module is not None and module.partition(".")[0] == "samebits"


class _Walk:
    """Yields a description. Other packages' objects are only named: the cache knows their versions."""

    def __init__(self) -> None:
        self._seen: dict[int, int] = {}

    def value(self, value: Any, in_kernel: bool) -> Iterator[str]:
        """`in_kernel` if compiled code names it, and not the Python that generates code."""
        if isinstance(value, (Dispatcher, Helper)):
            yield repr(getattr(value, "is_inlined", None))
            yield from self._function(value.py_func, True)
        elif isinstance(value, (tuple, list)):
            yield f"{type(value).__name__}{getattr(value, '_fields', len(value))}"
            for each in value:
                yield from self.value(each, in_kernel)
        elif isinstance(value, dict):
            yield from self.value(list(value.items()), in_kernel)
        elif isinstance(value, (set, frozenset)):
            yield repr(sorted(map(repr, value)))
        elif isinstance(value, np.ndarray):
            yield f"{value.dtype}{value.shape}{value.tobytes().hex()}"
        elif isinstance(value, ModuleType):
            yield value.__name__
        elif callable(value) and hasattr(value, "__name__"):
            yield from self._callable(value, in_kernel)
        else:
            yield repr(value)

    def _callable(self, value: Any, in_kernel: bool) -> Iterator[str]:
        value = getattr(value, "__wrapped__", value)  # an intrinsic's definition
        module = getattr(value, "__module__", None)
        yield f"{module}.{value.__name__}"
        if module is not None and _is_ours(module):
            if isinstance(value, FunctionType):
                yield from self._function(value, False)
            if in_kernel or isinstance(value, type):
                yield from self._extension(sys.modules[module])

    def _extension(self, module: ModuleType) -> Iterator[str]:
        """A module that extends Numba counts whole: no name leads to the overloads that it registers."""
        if id(module) in self._seen:
            return
        self._seen[id(module)] = len(self._seen)
        yield "".join(linecache.getlines(module.__file__ or "", vars(module)))
        for member in list(vars(module).values()):
            if isinstance(member, FunctionType) and member.__module__ == module.__name__:
                yield from self._function(member, False)

    def _function(self, function: FunctionType, in_kernel: bool) -> Iterator[str]:
        if id(function) in self._seen:
            yield f"as number {self._seen[id(function)]}"
            return
        self._seen[id(function)] = len(self._seen)
        names: dict[str, None] = {}
        yield function.__qualname__
        yield from self._code(function.__code__, names)
        cells = [cell.cell_contents for cell in function.__closure__ or ()]
        yield from self.value((function.__defaults__, function.__kwdefaults__), in_kernel)
        for each in cells:
            yield from self._member(each, names, in_kernel)
        yield from self._members(function.__globals__, names, in_kernel)

    def _members(self, scope: dict[str, Any], names: dict[str, None], in_kernel: bool) -> Iterator[str]:
        for name in names:
            if name in scope:
                yield name
                yield from self._member(scope[name], names, in_kernel)

    def _member(self, value: Any, names: dict[str, None], in_kernel: bool) -> Iterator[str]:
        """Of one of our modules, the members that the code has names for."""
        yield from self.value(value, in_kernel)
        if isinstance(value, ModuleType) and _is_ours(value.__name__):
            members = {name: each for name, each in vars(value).items() if not isinstance(each, ModuleType)}
            yield from self._members(members, names, in_kernel)

    def _code(self, code: CodeType, names: dict[str, None]) -> Iterator[str]:
        """Also adds the global names and attributes that it uses to `names`."""
        names.update(dict.fromkeys(code.co_names))
        counts = code.co_argcount, code.co_kwonlyargcount, code.co_flags
        yield repr(
            (code.co_code, counts, code.co_names, code.co_varnames, code.co_freevars, code.co_cellvars)
        )
        for constant in code.co_consts:
            yield from (
                self._code(constant, names) if isinstance(constant, CodeType) else self.value(constant, False)
            )
