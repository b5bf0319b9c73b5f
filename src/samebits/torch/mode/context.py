"""Turns the mode on and off."""

import contextlib
import inspect
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from torch.jit._fuser import optimized_execution
from torch.utils._contextlib import context_decorator

from samebits.runtime.entry import wrapping
from samebits.torch.mode import dispatch, kernels
from samebits.torch.mode.kernels import THREAD, Arguments, Run, Watcher
from samebits.torch.mode.switches import switched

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
        with contextlib.ExitStack() as stack:
            stack.enter_context(switched())
            stack.enter_context(optimized_execution(False))  # TorchScript would fuse steps
            stack.enter_context(_intercepting(is_reproducible=True))
            THREAD.exits += (stack.pop_all(),)

    def __exit__(self, *_: object) -> None:
        *others, last = THREAD.exits
        THREAD.exits = tuple(others)
        last.close()

    def __call__(self, function: F) -> F:
        if inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function):
            raise TypeError(
                "reproducible() cannot decorate an async function, since other tasks share its thread. "
                "Put `with reproducible():` around the model's call"
            )
        return context_decorator(lambda: self, function)


def watching(watcher: Watcher) -> contextlib.AbstractContextManager[None]:
    """Meanwhile this thread's operations that are not exact go through `watcher`, in the mode or not."""
    return _intercepting(watcher=watcher)


@contextlib.contextmanager
def _intercepting(**state: Any) -> Iterator[None]:
    kernels.install()
    before, was_on = {name: getattr(THREAD, name) for name in state}, dispatch.is_intercepting()
    vars(THREAD).update(state)
    dispatch.intercept(True)
    try:
        with wrapping(_run_operator):
            yield
    finally:
        dispatch.intercept(was_on)
        vars(THREAD).update(before)


def _run_operator(name: str, run: Run, args: Arguments, kwargs: dict[str, Any]) -> Any:
    """One of samebits' own keeps the promise itself, whatever steps it takes."""
    was_on = dispatch.is_intercepting()
    dispatch.intercept(False)
    try:
        if was_on and THREAD.watcher:
            return THREAD.watcher(f"samebits.{name}", run, args, kwargs)
        return run(args, kwargs)
    finally:
        dispatch.intercept(was_on)
