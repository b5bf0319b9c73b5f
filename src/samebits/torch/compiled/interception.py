"""Brings each module that runs inside a compiled model to its capture."""

import functools
import sys
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch._dynamo import eval_frame
from torch.nn import Module

from samebits.core.patching import Switches
from samebits.core.undoing import Undo
from samebits.torch.compiled import torchvision_heads, torchvision_parts, ultralytics_heads
from samebits.torch.compiled.capture import THREAD, Capture, Captures, call_module
from samebits.torch.compiled.known_code import if_known
from samebits.torch.mode import context

_LIBRARIES = {"torchvision": (torchvision_heads, torchvision_parts), "ultralytics": (ultralytics_heads,)}


class _CompiledCall:
    """Stands where a module looks for what `Module.compile` made of it. Outside our calls it is None."""

    def __get__(self, module: Module | None, _: Any = None) -> Callable[..., Any] | None:
        if torch.compiler.is_dynamo_compiling() or THREAD.captures is None or THREAD.capture is not None:
            return None
        if module is None or _is_one_plain_step(module):
            return None
        return functools.partial(_capture_of(THREAD.captures, module), module)


def _is_one_plain_step(module: Module) -> bool:
    """Such as `ReLU`, which would gain nothing."""
    return type(module).__module__.startswith("torch.nn.") and not (module._modules or module._parameters)


def _capture_of(captures: Captures, module: Module) -> Capture:
    capture = captures.of(module, call_module)
    if capture.is_new:
        # A slice of a Sequential is a new module each time.
        is_passing = type(module) is torch.nn.Sequential and module not in {*captures.model.modules()}
        capture.is_possible = not (is_passing or any(map(torchvision_parts.never_captures, module.modules())))
        capture.frees_results = torchvision_parts.is_stock_backbone(module, captures.model)
        capture.is_new = False
    return capture


def _past_the_stance(original: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """The mode has every other `torch.compile` run eagerly."""
    return lambda callback: (
        THREAD.capture.guarded(callback) if THREAD.capture and callback else original(callback)
    )


def _replacements() -> Iterator[tuple[Any, str, Callable[..., Any]]]:
    yield eval_frame, "_callback_from_stance", _past_the_stance(eval_frame._callback_from_stance)
    for library, modules in _LIBRARIES.items():
        for module in modules if library in sys.modules else ():
            for group in module.groups():
                yield from if_known(*group)


_SWITCHES = Switches(lambda undo: undo.replace(_replacements()))


def enter(undo: Undo, captures: Captures) -> None:
    """Begins a call of a compiled model."""
    undo.note(torch._C._set_grad_enabled, torch.is_grad_enabled())
    torch._C._set_grad_enabled(False)
    context.enter(undo)
    undo.replace([(THREAD, "captures", captures), (THREAD, "has_announced", False)])
    _SWITCHES.throw_until(undo)


# For good: Python slows every subclass down each time that an attribute of a class is set.
Module._compiled_call_impl = _CompiledCall()  # type: ignore[assignment]
