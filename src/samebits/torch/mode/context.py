"""Turns the mode on and off."""

import contextlib
import inspect
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import torch
from torch.utils._contextlib import context_decorator

from samebits.core.undoing import Undo
from samebits.runtime.entry import WRAPPING
from samebits.runtime.forking import load
from samebits.torch.mode import dispatch, kernels
from samebits.torch.mode.kernels import THREAD, Arguments, Run, Watcher

F = TypeVar("F", bound=Callable[..., Any])


class reproducible:
    """Make PyTorch's inference give the same bytes on CPU and GPU, at any batch size and thread count.

    Use it as `with reproducible():`, or as the decorator `@reproducible()`. Each operation inside runs as
    ours, or is exact as it is, or raises `NotImplementedError` with its name, its module's path and what to
    do. Random numbers, autocast and backward passes raise. [Whole models](models.md) has the limits.

    It nests, and ends with its block, also on an exception. It covers only the thread that entered it. While
    any thread is inside, the whole process has torchvision patched, `torch.compile` running eagerly, and the
    fast path of `MultiheadAttention` off.

    >>> import samebits, torch
    >>> model, images = torch.nn.Conv2d(64, 8, 3), torch.randn(4, 64, 20, 20)
    >>> with samebits.torch.reproducible():
    ...     torch.equal(model(images[:1]), model(images)[:1])
    True
    """

    def __enter__(self) -> None:
        undo = Undo()
        try:
            undo.replace([(THREAD, "innermost", undo)])
            enter(undo)
        except BaseException:
            undo.run()
            raise

    def __exit__(self, *_: object) -> None:
        undo = THREAD.innermost
        try:
            undo.run()
        finally:
            undo.run()

    def __call__(self, function: F) -> F:
        if inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function):
            raise TypeError(
                "reproducible() cannot decorate an async function, since other tasks share its thread. "
                "Put `with reproducible():` around the model's call"
            )
        return context_decorator(lambda: self, function)


def enter(undo: Undo) -> None:
    """Turns the mode on for this thread."""
    load("samebits.torch.mode.switches").SWITCHES.throw_until(undo)
    undo.note(torch._C._set_graph_executor_optimize, torch._C._get_graph_executor_optimize())
    torch._C._set_graph_executor_optimize(False)  # TorchScript would fuse steps
    _intercept(undo, "is_reproducible", True)


@contextlib.contextmanager
def watching(watcher: Watcher) -> Iterator[None]:
    """Meanwhile this thread's operations that are not exact go through `watcher`, in the mode or not."""
    undo = Undo()
    try:
        _intercept(undo, "watcher", watcher)
        yield
    finally:
        undo.run()


def _intercept(undo: Undo, name: str, value: Any) -> None:
    kernels.install()
    undo.replace([(THREAD, name, value), (WRAPPING, "wrapper", _run_operator)])
    undo.note(dispatch.intercept, dispatch.is_intercepting())
    dispatch.intercept(True)


def _run_operator(name: str, run: Run, args: Arguments, kwargs: dict[str, Any]) -> Any:
    """One of samebits' own keeps the promise itself, whatever steps it takes."""
    was_on = dispatch.is_intercepting()
    try:
        dispatch.intercept(False)
        if was_on and THREAD.watcher:
            return THREAD.watcher(f"samebits.{name}", run, args, kwargs)
        return run(args, kwargs)
    finally:
        dispatch.intercept(was_on)
