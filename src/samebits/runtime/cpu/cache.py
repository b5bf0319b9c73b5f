"""The on-disk cache of compiled kernels, with a folder for each toolchain and level of instructions.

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
from llvmlite import binding as llvm

from samebits.runtime.cpu import processor
from samebits.runtime.cpu.dependencies import digest_of
from samebits.runtime.cpu.loading import Binary

_CHECKSUM_BYTES = hashlib.sha256().digest_size
_FORMAT_VERSION = 3  # of an entry
_WARMED = "warmed-up"

UNSAVED: list[OSError] = []
"""Why kernels could not be saved. Each process then compiles them for itself."""


def _toolchain_id() -> str:
    versions = _FORMAT_VERSION, sys.version, numba.__version__, llvmlite.__version__, np.__version__
    return hashlib.sha256(repr((versions, llvm.get_process_triple())).encode()).hexdigest()[:24]


def root() -> Path:
    user_cache = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    return Path(
        os.path.expanduser(os.environ.get("SAMEBITS_CACHE_DIR") or Path(user_cache, "samebits"))
    ).absolute()


_PREFIX = root() / _toolchain_id()
_chosen: processor.Level | None = None


def _folder_of(level: processor.Level) -> Path:
    return Path(f"{_PREFIX}-{level.name}")


def choose_level(name: str) -> None:
    """Before any back end is imported."""
    global _chosen
    _chosen = {each.name: each for each in processor.levels()}[name]


@functools.cache
def level() -> processor.Level:
    """The best that this processor runs and the cache was warmed up for, or else just its best."""
    levels = processor.levels()
    return _chosen or next((each for each in levels if os.path.exists(_folder_of(each) / _WARMED)), levels[0])


def name_of(kernel: Any, kinds: tuple[Any, ...]) -> str:
    variant = repr((_digest_of(kernel), kinds, _field_names(kinds))).encode()
    return f"{kernel.__module__}.{kernel.__name__}-{hashlib.sha256(variant).hexdigest()[:24]}"


_digest_of = functools.cache(digest_of)


def load(name: str) -> Binary | None:
    try:
        stored = (_folder_of(level()) / f"{name}.kernel").read_bytes()
    except OSError:
        return None
    checksum, payload = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
    return Binary(*pickle.loads(payload)) if hashlib.sha256(payload).digest() == checksum else None


def saved(name: str, binary: Binary) -> Binary:
    payload, folder = pickle.dumps(tuple(binary)), _folder_of(level())
    partial = folder / f"{name}.{uuid.uuid4().hex}"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        try:
            partial.write_bytes(hashlib.sha256(payload).digest() + payload)
            partial.replace(folder / f"{name}.kernel")
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        UNSAVED.append(OSError(error.errno, error.strerror, str(folder)))  # without the frames
    return binary


def _field_names(kinds: Any) -> list[Any]:
    """Those of named tuples, which a type's own text leaves out."""
    members = [kind for kind in getattr(kinds, "args", kinds) if isinstance(kind, numba.types.BaseTuple)]
    return [(getattr(kind, "fields", ()), _field_names(kind.types)) for kind in members]


def mark_warmed_up() -> None:
    """Raises `OSError` if kernels cannot be saved, or if one could not."""
    if UNSAVED:
        raise UNSAVED[-1]
    folder = _folder_of(level())
    folder.mkdir(parents=True, exist_ok=True)
    tempfile.TemporaryFile(dir=folder).close()
    (folder / _WARMED).touch()
