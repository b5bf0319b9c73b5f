"""One way to run a call: an implementation, on a device, with its arrays in a layout."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from samebits.check.arrays import Held, hold
from samebits.check.calls import Call
from samebits.core.arrays import is_tensor, type_name

Outputs: TypeAlias = dict[str, Held]
Outcome: TypeAlias = Outputs | Exception


@dataclass(frozen=True)
class Variant:
    name: str
    function: Callable[..., Any]
    tensors: bool = False  # what it takes on the CPU
    device: str = "cpu"
    layout: str = "given"
    alone: bool = False  # no other device takes part, so the CPU goes without saying
    widened_to: str | None = None  # it gets the same values in this wider type
    title: str = ""  # what to call it instead
    steady: bool = False  # known not to vary, so one run is enough

    def __str__(self) -> str:
        notes = [self.name if self.alone and self.device == "cpu" else f"{self.name} on {self.device}"]
        if self.layout != "given":
            notes.append(f"({self.layout})")
        if self.widened_to:
            notes.append(f"in {self.widened_to}")
        return self.title or " ".join(notes)

    def run(self, call: Call) -> Outcome:
        tracked: dict[str, Any] = {}

        def handed(name: str, held: Held) -> Any:
            held = held.laid_out(self.layout)
            if not self.tensors and self.device == "cpu":
                return held.as_array()
            tensor = held.as_tensor(self.device)
            return tracked.setdefault(name, tensor.requires_grad_()) if held.tracked else tensor

        with _recording(call):
            inputs, options = (
                (call.cast(self.widened_to) if self.widened_to else call).changed(handed).split()
            )
            try:
                results = _flattened("result", self.function(*inputs, **options))
                if not results:
                    raise TypeError("it returned nothing to compare")
                outputs = {name: hold(name, value) for name, value in results.items()}
                return outputs | _gradients(call, results, tracked)
            except Exception as error:
                return error


def _recording(call: Call) -> contextlib.AbstractContextManager[Any]:
    if not any(held.tracked for held in call.arrays.values()):
        return contextlib.nullcontext()
    import torch

    return torch.enable_grad()


def _flattened(name: str, value: Any) -> dict[str, Any]:
    """A tuple, a list and a named tuple of the same arrays are the same result."""
    if isinstance(value, dict):
        parts = {f"{name}[{key!r}]": value[key] for key in sorted(value, key=repr)}
    elif not isinstance(value, (list, tuple)):
        return {} if value is None else {name: value}
    elif not value:
        return {name: np.empty(0, np.int64)}  # no indices
    elif all(np.isscalar(item) or getattr(item, "ndim", None) == 0 for item in value):
        if not any(map(is_tensor, value)):
            return {name: value}
        import torch

        return {name: torch.stack([torch.as_tensor(item) for item in value])}
    else:
        parts = {f"{name}[{place}]": item for place, item in enumerate(value)}
    return {key: leaf for part, item in parts.items() for key, leaf in _flattened(part, item).items()}


def _gradients(call: Call, results: dict[str, Any], tracked: dict[str, Any]) -> Outputs:
    """Where no gradient arrives it is zero, so that a variant which gives none differs from one that does."""
    if not tracked:
        return {}
    import torch

    ends = {name: value for name, value in results.items() if is_tensor(value) and value.requires_grad}
    upstream = [
        call.upstream(name, tuple(end.shape), type_name(end.dtype)).as_tensor(end.device)
        for name, end in ends.items()
    ]
    found: Any = [None] * len(tracked)
    if ends:
        found = torch.autograd.grad(list(ends.values()), list(tracked.values()), upstream, allow_unused=True)
    return {
        f"the gradient by {name}": hold(name, torch.zeros_like(source) if gradient is None else gradient)
        for (name, source), gradient in zip(tracked.items(), found, strict=True)
    }
