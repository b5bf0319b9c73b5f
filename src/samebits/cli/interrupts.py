"""Makes Ctrl-C end a command at once. Python would wait for a kernel, a compiler or a GPU to return."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager

_ends_at_once = False


def end_at_once() -> None:
    global _ends_at_once
    # A background job ignores the signal, and must go on ignoring it.
    _ends_at_once = signal.getsignal(signal.SIGINT) is signal.default_int_handler
    if _ends_at_once:
        signal.signal(signal.SIGINT, signal.SIG_DFL)


@contextmanager
def cleaning_up() -> Iterator[None]:
    """Within this, Ctrl-C raises `KeyboardInterrupt` as usual."""
    if _ends_at_once:
        signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        yield
    finally:
        if _ends_at_once:
            signal.signal(signal.SIGINT, signal.SIG_DFL)
