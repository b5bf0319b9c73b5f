"""Turns a call of a public function into one of `torch.ops.samebits`, for `torch.compile` and `torch.export`.

Dynamo reads this file's code, so it keeps to plain Python.
"""

import inspect
from typing import Any

import numpy as np
import torch
from torch import Tensor

from samebits.ops.detect import Detections
from samebits.ops.dlpack import call_through_dlpack
from samebits.ops.entry import EAGER
from samebits.ops.operands import unlisted
from samebits.ops.reduce import DEPTHS, OPERATIONS
from samebits.ops.regions import is_a_set_of_boxes
from samebits.torch.library import arguments_of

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
    name: [each.name for each in arguments_of(name) if isinstance(each.type, torch.TensorType)]
    for name in EAGER
}


def call_traced(name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if not any(isinstance(each, Tensor) for each in unlisted([*args, *kwargs.values()])):
        return torch.compiler.disable(call_through_dlpack)(name, args, kwargs)  # no graph can hold this
    names = _POSITIONAL[name][: len(args)]
    if len(names) < len(args) or any(key in kwargs for key in names):
        raise TypeError(f"{name}() got too many positional arguments")
    arguments = {**_DEFAULTS[name], **dict(zip(names, args, strict=True)), **kwargs}

    if not torch.compiler.is_dynamo_compiling():  # to which NumPy's numbers are data, and so no options
        options = arguments.keys() - {*_ARRAYS[name], "features", "image_size", "out", "dtype"}
        arguments |= {key: arguments[key].tolist() for key in options if hasattr(arguments[key], "tolist")}
    if "roi_align" in name:
        arguments["boxes"] = _regions(name, arguments)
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


def _regions(name: str, arguments: dict[str, Any]) -> Any:
    """A list with the boxes of each image becomes one table."""
    boxes = arguments["boxes"]
    if not isinstance(boxes, (list, tuple)) or not boxes or not is_a_set_of_boxes(boxes[0]):
        return boxes
    maps = _tensor(arguments["features"][0] if "features" in arguments else arguments[_POSITIONAL[name][0]])
    images = arguments["input_shape"][0] if "input_shape" in arguments else maps.shape[0]
    return torch.ops.samebits.join_regions(
        [_tensor(each) for each in boxes], images, maps.dtype == torch.float64
    )


def _reduce(src: Tensor, dim: int, op: Any, dtype: Any, out: Tensor | None) -> Tensor:
    if isinstance(op, int) and 0 <= op < len(OPERATIONS):
        op = OPERATIONS[op]
    if isinstance(dtype, (int, np.integer)):
        dtype = None if dtype == -1 else DEPTHS[dtype]
    if dtype is None:
        dtype = None if out is None else out.dtype
    elif not isinstance(dtype, torch.dtype):
        dtype = getattr(torch, dtype if isinstance(dtype, str) else np.dtype(dtype).name)
    result = torch.ops.samebits.reduce(src, dim, op, dtype)
    if out is not None and (out.dtype != result.dtype or out.shape != result.shape):
        raise ValueError("out must have the shape and the type of the result")
    return result if out is None else out.copy_(result)
