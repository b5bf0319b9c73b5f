"""`compile`, and the module that it returns."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import torch
from torch.nn import Module
from torch.utils._pytree import tree_leaves

from samebits.core.undoing import Undo, undoing
from samebits.runtime.forking import load

_SHARED = "_modules", "_parameters", "_buffers", "_non_persistent_buffers_set"


def compile(model: Module) -> Module:
    """A module with the same call as `model`, and exactly the bytes that it gives in `reproducible()`.

    The first call captures the model with Dynamo and fuses its steps, each with its own rounding. A size that
    comes again is replayed, on a GPU as a CUDA graph. What cannot be captured runs in the mode.
    [Compiling](compile.md) has the speeds and the limits.

    It shares the model's weights, attributes and `state_dict`, and sees any change to them. Its other
    methods, such as `predict`, run compiled too. It is for inference: results have no gradient, and a call
    raises `RuntimeError` in training mode.

    >>> import samebits, torch
    >>> model = torch.nn.Sequential(torch.nn.Conv2d(8, 8, 3), torch.nn.BatchNorm2d(8), torch.nn.ReLU()).eval()
    >>> fast, images = samebits.torch.compile(model), torch.randn(1, 8, 20, 20)
    >>> with samebits.torch.reproducible():
    ...     expected = model(images)
    >>> torch.equal(fast(images), expected)
    True
    """
    if not isinstance(model, Module):
        raise TypeError(f"model must be a torch.nn.Module, got {type(model).__name__}")
    return model if isinstance(model, Compiled) else Compiled(model)


class Compiled(Module):
    """It has the model's own tables of weights and children, so the names in a `state_dict` stay."""

    def __init__(self, model: Module) -> None:
        own = vars(Module()) | {name: getattr(model, name) for name in _SHARED}
        del own["training"]
        self.__dict__.update(
            own, _model=model, _captures=load("samebits.torch.compiled.capture").Captures(model)
        )

    def forward(self, /, *args: Any, **kwargs: Any) -> Any:
        if self._model.training and "eval" not in vars(self._model):  # an exported one cannot leave it
            raise RuntimeError(
                f"samebits.torch.compile is for inference, and this {type(self._model).__name__} is in "
                "training mode. Call .eval() on it, and train the model itself"
            )
        return self._run(self._model, *args, **kwargs)

    @torch._disable_dynamo  # type: ignore[attr-defined]
    def _run(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        if torch.is_grad_enabled() and any(
            getattr(each, "requires_grad", 0) for each in tree_leaves((args, kwargs))
        ):
            raise NotImplementedError(
                "samebits.torch.compile gives no gradient, and an input requires one. Detach it, or call "
                "under torch.no_grad()"
            )

        def call(undo: Undo) -> Any:
            load("samebits.torch.compiled.interception").enter(undo, self._captures)
            return function(*args, **kwargs)

        return undoing(call)

    def __getattr__(self, name: str) -> Any:
        found = getattr(self.__dict__["_model"], name)
        if not (inspect.ismethod(found) and found.__self__ is self._model):
            return found

        @functools.wraps(found)
        def method(*args: Any, **kwargs: Any) -> Any:
            return self._run(lambda: getattr(self._model, name)(*args, **kwargs))  # the mode may replace it

        return method

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._model, name, value)

    def __delattr__(self, name: str) -> None:
        delattr(self._model, name)

    def __reduce__(self) -> Any:
        return compile, (self._model,)

    def __repr__(self) -> str:
        return f"Compiled({self._model!r})"

    def train(self, mode: bool = True) -> "Compiled":
        self._model.train() if mode else self._model.eval()
        return self

    def _apply(self, fn: Callable[..., Any], recurse: bool = True) -> "Compiled":
        self._model._apply(fn)
        self._captures.drop_moved()
        return self

    def state_dict(self, *args: Any, **kwargs: Any) -> Any:
        return self._model.state_dict(*args, **kwargs)

    def load_state_dict(self, *args: Any, **kwargs: Any) -> Any:
        return self._model.load_state_dict(*args, **kwargs)


compile.__module__ = "samebits.torch"  # pickles name it
