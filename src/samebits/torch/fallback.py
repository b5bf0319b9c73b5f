"""What a patch leaves to the patched library's own code, and the warning that it has."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch

from samebits.core.gpus import why_unusable
from samebits.runtime.tangents import have_tangents

ORIGINALS: dict[str, Callable[..., Any]] = {}
WARNED: set[tuple[str, str]] = set()


def warn_once(name: str, reason: str, library: str = "torchvision") -> None:
    kind = name, reason.partition(", got ")[0]  # what follows differs from call to call
    if kind not in WARNED:
        warnings.warn(
            f"samebits left {name} to {library}, so its bits may depend on the device: {reason}",
            stacklevel=4,
        )
        WARNED.add(kind)  # only now, so that a warning made into an error raises each time


warn_once._dynamo_marked_constant = True  # type: ignore[attr-defined]  # so Dynamo runs it, while tracing


def against_tensors(tensors: Sequence[Any], has_derivative: bool = True) -> str | None:
    """Why no operator of ours takes them, if so. Dynamo reads this, so it keeps to plain Python."""
    for each in tensors:
        if not isinstance(each, torch.Tensor):
            return "an argument is not a tensor"
        if each.is_quantized:
            return "a tensor is quantized"
        if not (each.is_cuda or each.is_cpu):
            return "a tensor is neither on the CPU nor on a CUDA device"
    if torch._C._are_functorch_transforms_active():
        return "it was called under vmap or another transform of torch.func"
    if torch.autograd.forward_ad._current_level >= 0 and has_derivative and have_tangents(tensors):
        return "samebits has no forward-mode derivative"
    return why_unusable(tensors[0].device) if tensors and tensors[0].is_cuda else None
