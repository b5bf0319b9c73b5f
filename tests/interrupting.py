"""Calls the handler of Ctrl-C where Python could: as a function starts, and after a call of C."""

import inspect
import itertools
import signal
import sys

_COROUTINES = inspect.CO_GENERATOR | inspect.CO_COROUTINE


def interrupted(call, moment, counts=lambda code: True):
    """Whether `call` lasted until that moment, among those in the code that `counts`."""
    moments, struck = itertools.count(), []

    def strike(frame, event, _):
        # A generator is also "called" to be closed, and Python only prints what a finalizer raises.
        is_start = event == "call" and not frame.f_code.co_flags & _COROUTINES
        if (is_start or event == "c_return") and counts(frame.f_code) and next(moments) == moment:
            struck.append(True)
            signal.getsignal(signal.SIGINT)(signal.SIGINT, frame)

    hook, sys.unraisablehook = sys.unraisablehook, lambda _: None
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job has none
    sys.setprofile(strike)
    try:
        call()
    except KeyboardInterrupt as error:
        sys.last_value = error  # as in a notebook, which keeps every frame alive
    finally:
        sys.setprofile(None)
        sys.unraisablehook = hook
        assert signal.signal(signal.SIGINT, handler) is signal.default_int_handler
    return bool(struck)
