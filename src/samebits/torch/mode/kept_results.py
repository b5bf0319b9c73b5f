"""Keeps other libraries from reusing, inside the mode, what they computed outside it."""

import sys
import weakref
from collections.abc import Callable, Iterator
from typing import Any

_PREDICTORS: weakref.WeakSet[Any] = weakref.WeakSet()  # those that were set up in the mode


def diversions() -> Iterator[tuple[Any, str, Callable[..., Any]]]:
    """An owner, the name of its function, and what is called with that function in the mode."""
    # transformers keeps position embeddings and anchors, unless this says that it is being compiled.
    if hasattr(module := sys.modules.get("transformers.pytorch_utils"), "is_torchdynamo_compiling"):
        yield module, "is_torchdynamo_compiling", lambda _: True
    if model := getattr(sys.modules.get("ultralytics.engine.model"), "Model", None):
        yield model, "predict", _predict


def _predict(predict: Callable[..., Any], yolo: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A predictor holds a copy of the weights, with the batch norms folded in."""
    if yolo.predictor not in _PREDICTORS:
        yolo.predictor = None
    found = predict(yolo, *args, **kwargs)
    _PREDICTORS.add(yolo.predictor)
    return found
