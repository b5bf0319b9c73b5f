"""Holds Ctrl-C back while Dynamo traces, until it is between two instructions of the model's code.

There it expects errors. Anywhere else, one could strike inside a context manager of PyTorch's, and leave the
thread making fake tensors for good. A second Ctrl-C does not wait.
"""

import signal
import threading
from typing import Any

from torch._dynamo.symbolic_convert import InstructionTranslatorBase

from samebits.core.undoing import Undo


def hold_interrupts(undo: Undo) -> None:
    handler, main = signal.getsignal(signal.SIGINT), threading.main_thread()
    if threading.current_thread() is not main or not callable(handler):
        return
    held: list[tuple[Any, ...]] = []
    step = InstructionTranslatorBase.step

    def release() -> None:
        if held and threading.current_thread() is main:
            handler(*held.pop())

    def hold(*arguments: Any) -> None:
        release()
        held.append(arguments)

    def next_step(translator: Any) -> bool:
        release()
        return step(translator)

    undo.note(release)
    undo.note(signal.signal, signal.SIGINT, handler)
    signal.signal(signal.SIGINT, hold)
    undo.replace([(InstructionTranslatorBase, "step", next_step)])
