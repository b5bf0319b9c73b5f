"""The errors of the mode. Each names the operation and the module that called it, and says what to do."""

import re
import sys
from collections.abc import Iterator
from types import FrameType

import torch

from samebits.torch.mode.dispatch import Operation, backward_pass

BACKWARD = "it is part of a backward pass, and the mode is for inference. Train outside the mode"
RANDOM = (
    "random numbers differ between devices. Call model.eval(), and build the model and draw any random "
    "input before entering the mode"
)
UNCOVERED = (
    "PyTorch's result may depend on the device, and samebits has none of its own. Write it with the "
    "operations in docs/operations.md, or compute it before entering the mode and pass the result in"
)

_MAY_DROP_OUT = re.compile("attention|lstm|gru|rnn")  # and so count as random
# Under these, random numbers reach no result: a warm-up, weights that are then replaced, and a loader's seed.
_DISCARD_RANDOM_NUMBERS = {
    ("ultralytics.nn.autobackend", "AutoBackend.warmup"),
    ("ultralytics.nn.modules.conv", "RepConv.fuse_convs"),
    ("torch.utils.data.dataloader", "_BaseDataLoaderIter.__init__"),
}


class RefusalError(Exception):
    """Says why a rule cannot take its arguments, and what to do. Users get it from `refused`."""


def refused(operation: Operation, reason: object) -> NotImplementedError:
    return NotImplementedError(f"samebits cannot reproduce {called(operation)}: {reason}")


def called(operation: Operation) -> str:
    """Such as "aten.conv2d, called by FasterRCNN.backbone.body.conv1 (Conv2d)"."""
    name = str(operation.overloadpacket)
    return f"{name}, called by {module}" if (module := calling_module()) else name


def calling_module() -> str | None:
    """The innermost, by its path from the outermost that holds it."""
    modules = [
        module
        for frame in callers()
        if isinstance(module := frame.f_locals.get("self"), torch.nn.Module) and hasattr(module, "_modules")
    ]
    for root in reversed(modules):
        for path, module in root.named_modules():
            if module is modules[0]:
                kind = type(root).__name__
                return f"{kind}.{path} ({type(module).__name__})" if path else kind
    return None


def reason_against(operation: Operation) -> str | None:
    """For one without a rule."""
    if backward_pass() >= 0:
        return BACKWARD
    if torch.Tag.nondeterministic_seeded not in operation.tags or _MAY_DROP_OUT.search(operation.name()):
        return UNCOVERED
    places = ((each.f_globals.get("__name__"), each.f_code.co_qualname) for each in callers())
    return RANDOM if _DISCARD_RANDOM_NUMBERS.isdisjoint(places) else None


def callers() -> Iterator[FrameType]:
    """From the innermost outwards."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        yield frame
        frame = frame.f_back


def is_ours(frame: FrameType) -> bool:
    return frame.f_globals.get("__name__", "").startswith("samebits.")
