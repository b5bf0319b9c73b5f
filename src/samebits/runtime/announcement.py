"""Says that kernels are being compiled, but only if one turns out not to be in a cache."""

import contextlib
import sys
import threading
from collections.abc import Iterator

_pending = threading.local()


@contextlib.contextmanager
def announcing(line: str) -> Iterator[None]:
    _pending.line = line
    try:
        yield
    finally:
        _pending.line = None


def note_compiling() -> None:
    if line := vars(_pending).pop("line", None):
        print(line, file=sys.stderr, flush=True)
