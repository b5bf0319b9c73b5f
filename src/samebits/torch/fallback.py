"""What the patch leaves to torchvision's own code, and the warning that it has."""

import warnings
from collections.abc import Callable
from typing import Any

ORIGINALS: dict[str, Callable[..., Any]] = {}
WARNED: set[tuple[str, str]] = set()


def warn_once(name: str, reason: str) -> None:
    kind = name, reason.partition(", got ")[0]  # what follows differs from call to call
    if kind not in WARNED:
        warnings.warn(
            f"samebits left {name} to torchvision, so its bits may depend on the device: {reason}",
            stacklevel=4,
        )
        WARNED.add(kind)  # only now, so that a warning made into an error raises each time


warn_once._dynamo_marked_constant = True  # type: ignore[attr-defined]  # so Dynamo runs it, while tracing
