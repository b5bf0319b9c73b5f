"""The errors of an export. Dynamo reads this file's code, so it keeps to plain Python."""

from typing import Any

import torch

from samebits.core.arrays import unlisted
from samebits.runtime.entry import LAYERS, PUBLIC
from samebits.torch.library import arguments_of

_MAY_BE_DYNAMIC = "max_output", "max_detections", "pre_nms_top_k", "image_size", "original_size", "letterbox"
_CONSTANTS = {
    name: [
        each.name
        for each in arguments_of(name)
        if "Tensor" not in str(each.type) and each.name not in _MAY_BE_DYNAMIC
    ]
    for name in PUBLIC
}


def refused(name: str, reason: object) -> NotImplementedError:
    return NotImplementedError(f"samebits cannot export {'nn.' * (name in LAYERS)}{name} to ONNX: {reason}")


def check_constants(name: str, arguments: dict[str, Any]) -> None:
    """Either exporter would silently keep the value that such an option has in the example."""
    from torch.fx.experimental.symbolic_shapes import has_static_value  # which loads SymPy

    for key in _CONSTANTS[name]:
        for each in unlisted([arguments.get(key)]):
            is_number = isinstance(each, (int, float, torch.SymInt, torch.SymFloat))
            if isinstance(each, torch.Tensor) or (is_number and not has_static_value(each)):
                raise refused(name, f"{key} becomes a constant, so it must not be a tensor or a dynamic size")
