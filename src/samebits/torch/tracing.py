"""Turns a call of a public function into one of `torch.ops.samebits`, for `torch.compile` and `torch.export`.

Dynamo reads this file's code, so it keeps to plain Python.
"""

import inspect
from typing import Any

import numpy as np
import torch
from torch import Tensor

from samebits.ops.detect import Detections
from samebits.ops.entry import EAGER
from samebits.ops.reduce import DEPTHS, OPERATIONS
from samebits.torch.library import SCHEMAS

_SIGNATURES = {name: inspect.signature(function).parameters for name, function in EAGER.items()}
_POSITIONAL = {
    name: [key for key, each in parameters.items() if each.kind is each.POSITIONAL_OR_KEYWORD]
    for name, parameters in _SIGNATURES.items()
}
_DEFAULTS = {
    name: {key: each.default for key, each in parameters.items() if each.default is not each.empty}
    for name, parameters in _SIGNATURES.items()
}
_ARRAYS = {
    name: [key for key in parameters if f"Tensor {key}" in SCHEMAS[name]]
    for name, parameters in _SIGNATURES.items()
}


def call_traced(name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    values = [*args, *kwargs.values()]
    if not any(
        isinstance(leaf, Tensor)
        for each in values
        for leaf in (each if isinstance(each, (list, tuple)) else [each])
    ):
        return torch.compiler.disable(EAGER[name])(*args, **kwargs)  # no graph holds a call without tensors
    names = _POSITIONAL[name][: len(args)]
    if len(names) < len(args) or any(key in kwargs for key in names):
        raise TypeError(f"{name}() got too many positional arguments")
    arguments = {**_DEFAULTS[name], **dict(zip(names, args, strict=True)), **kwargs}

    if name in ("roi_align", "roi_align_backward", "multiscale_roi_align"):
        maps = arguments["features"][0] if name == "multiscale_roi_align" else arguments[_POSITIONAL[name][0]]
        arguments["boxes"] = _regions(arguments["boxes"], _tensor(maps).dtype)
    for key in _ARRAYS[name]:
        arguments[key] = _tensor(arguments[key])
    if "features" in arguments:
        arguments["features"] = [_tensor(each) for each in arguments["features"]]
    if "output_size" in arguments and not isinstance(arguments["output_size"], (list, tuple)):
        arguments["output_size"] = [arguments["output_size"]] * 2
    size = arguments.get("image_size")
    if size is not None and (not isinstance(size, (list, tuple)) or isinstance(size[0], (list, tuple))):
        arguments["image_sizes"] = _tensor(arguments.pop("image_size"))

    if name == "reduce":
        return _reduce(**arguments)
    with_scores = arguments.pop("output_score") if name == "proposal" else True
    result = getattr(torch.ops.samebits, name)(**arguments)
    if name == "detect":
        return Detections(*result)
    return result if with_scores else result[0]


def _tensor(value: Any) -> Tensor:
    return value if isinstance(value, Tensor) else torch.from_numpy(np.array(value))  # NumPy keeps 64 bits


def _regions(boxes: Any, maps: torch.dtype) -> Any:
    """A list with the boxes of each image becomes one table."""
    if not isinstance(boxes, (list, tuple)) or not boxes or not isinstance(boxes[0], Tensor):
        return boxes
    dtype = torch.float64 if maps == torch.float64 else torch.float32
    parts = [(part.reshape(0, 4) if part.ndim == 1 else part).detach().to(dtype) for part in boxes]
    return torch.cat(
        [torch.cat([part.new_full((part.shape[0], 1), image), part], 1) for image, part in enumerate(parts)]
    )


def _reduce(src: Tensor, dim: int, op: Any, dtype: Any, out: Tensor | None) -> Tensor:
    if isinstance(op, int) and 0 <= op < len(OPERATIONS):
        op = OPERATIONS[op]
    if isinstance(dtype, int):
        dtype = None if dtype == -1 else DEPTHS[dtype]
    if dtype is None:
        dtype = None if out is None else out.dtype
    elif not isinstance(dtype, torch.dtype):
        dtype = getattr(torch, dtype if isinstance(dtype, str) else np.dtype(dtype).name)
    result = torch.ops.samebits.reduce(src, dim, op, dtype)
    if out is not None and (out.dtype != result.dtype or out.shape != result.shape):
        raise ValueError("out must have the shape and the type of the result")
    return result if out is None else out.copy_(result)
