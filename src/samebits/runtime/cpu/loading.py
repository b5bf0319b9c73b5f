"""Brings a kernel's machine code into this process."""

import functools
import sys
from typing import Any, NamedTuple

from llvmlite import binding as llvm
from numba import _dynfunc
from numba.core.registry import cpu_target
from numba.core.runtime import rtsys


class Binary(NamedTuple):
    code: bytes  # an object file
    entry: str
    environment: str  # the symbol that is to point to the constants
    returns: Any
    constants: tuple[Any, ...]


@functools.cache
def loaded(binary: Binary) -> Any:
    """A function for Python to call. It must be made once, and stay: its code points to its constants."""
    context = cpu_target.target_context
    rtsys.initialize(context)
    engine = context.codegen()._engine._ee
    engine.add_object_file(llvm.ObjectFileRef.from_data(binary.code))
    engine.finalize_object()
    environment = _dynfunc.Environment({})
    environment.consts.extend(binary.constants)
    context.codegen().set_env(binary.environment, environment)
    address = engine.get_function_address(binary.entry)
    return _dynfunc.make_function(sys.modules[__name__], binary.entry, "", address, environment, ())
