"""The on-disk cache of compiled kernels. All use of Numba's private caching interface is here.

Numba's own cache watches only a kernel's own file, so it goes stale when a formula changes, and
processes that fill it together can pair its index with the wrong data. Here an entry is one file, named
after everything its code depends on and written by an atomic rename.
"""

import functools
import hashlib
import os
import pickle
import sys
import tempfile
import uuid
from pathlib import Path
from typing import Any

import llvmlite
import numba
import numpy as np
from numba.core import serialize
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.runtime import rtsys

from samebits.runtime.announcement import note_compiling
from samebits.runtime.cpu.dependencies import digest_of

_CHECKSUM_BYTES = hashlib.sha256().digest_size
_FORMAT_VERSION = 2  # of an entry


def _toolchain_id() -> str:
    versions = _FORMAT_VERSION, sys.version, numba.__version__, llvmlite.__version__, np.__version__
    return hashlib.sha256(repr((versions, numba.config.BOUNDSCHECK, numba.config.OPT)).encode()).hexdigest()[
        :24
    ]


def _root() -> Path:
    user_cache = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    return Path(
        os.path.expanduser(os.environ.get("SAMEBITS_CACHE_DIR") or Path(user_cache, "samebits"))
    ).absolute()


_FOLDER = _root() / _toolchain_id()

UNSAVED: list[OSError] = []
"""Why kernels could not be saved. Each process then compiles them for itself."""


class KernelCache(NullCache):
    def __init__(self, dispatcher: Any) -> None:
        self._dispatcher, self._name = dispatcher, f"{dispatcher.__module__}.{dispatcher.__name__}"

    @functools.cached_property
    def _sources(self) -> str:
        """Not before the first call, since a kernel may name what its module defines further down."""
        return digest_of(self._dispatcher)

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            stored = self._path(signature, context.codegen()).read_bytes()
        except OSError:
            stored = b""
        checksum, payload = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
        if hashlib.sha256(payload).digest() != checksum:
            note_compiling()
            return None
        # Loading needs only the runtime. Numba's cache sets up the whole compiler, which doubles start-up.
        rtsys.initialize(context)
        return CompileResult._rebuild(context, *pickle.loads(payload))

    def save_overload(self, signature: Any, result: Any) -> None:
        payload = serialize.dumps(result._reduce())
        path = self._path(signature, result.codegen)
        partial = path.with_suffix(f".{uuid.uuid4().hex}")
        try:
            _FOLDER.mkdir(parents=True, exist_ok=True)
            try:
                partial.write_bytes(hashlib.sha256(payload).digest() + payload)
                partial.replace(path)
            finally:
                partial.unlink(missing_ok=True)
        except OSError as error:
            UNSAVED.append(OSError(error.errno, error.strerror, str(_FOLDER)))  # without the frames

    def _path(self, signature: Any, codegen: Any) -> Path:
        variant = hashlib.sha256(
            repr((self._sources, signature, _field_names(signature), codegen.magic_tuple())).encode()
        ).hexdigest()[:24]
        return _FOLDER / f"{self._name}-{variant}.kernel"


def _field_names(kinds: Any) -> list[Any]:
    """Those of named tuples, which a type's own text leaves out."""
    members = [kind for kind in getattr(kinds, "args", kinds) if isinstance(kind, numba.types.BaseTuple)]
    return [(getattr(kind, "fields", ()), _field_names(kind.types)) for kind in members]


def writable_folder() -> Path:
    """Raises `OSError` if kernels cannot be saved, or if one could not."""
    if UNSAVED:
        raise UNSAVED[-1]
    _FOLDER.mkdir(parents=True, exist_ok=True)
    tempfile.TemporaryFile(dir=_FOLDER).close()
    return _FOLDER


def attach(dispatcher: Any) -> None:
    dispatcher._cache = KernelCache(dispatcher)
