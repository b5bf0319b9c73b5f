"""Turns a call of a public function into one of `torch.ops.samebits`, for `torch.compile` and `torch.export`.

The TorchScript exporter of ONNX gets a record of the call instead.
Dynamo reads this file's code, so it keeps to plain Python.
"""

import inspect
from typing import Any

import torch

from samebits.ops.roi_align.torch import is_by_image
from samebits.runtime.bindings import as_tensor
from samebits.runtime.entry import LAYERS, PUBLIC
from samebits.runtime.forking import load
from samebits.torch.library import BINDINGS, arguments_of
from samebits.torch.onnx.refusals import check_constants

_SIGNATURES = {name: inspect.signature(function).parameters for name, function in PUBLIC.items()}
_POSITIONAL = {
    name: [key for key, each in parameters.items() if each.kind is each.POSITIONAL_OR_KEYWORD]
    for name, parameters in _SIGNATURES.items()
}
_DEFAULTS = {
    name: {key: each.default for key, each in parameters.items() if each.default is not each.empty}
    for name, parameters in _SIGNATURES.items()
}
_ARRAYS, _LISTS_OF_ARRAYS = (
    {name: [each.name for each in arguments_of(name) if str(each.type) == kind] for name in PUBLIC}
    for kind in ("Tensor", "List[Tensor]")
)
for _name in LAYERS & PUBLIC.keys():
    _ARRAYS[_name] += [each.name for each in arguments_of(_name) if str(each.type) == "Optional[Tensor]"]


def call_traced(name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    names, binding = _POSITIONAL[name][: len(args)], BINDINGS[name]
    if len(names) < len(args) or any(key in kwargs for key in names):
        raise TypeError(f"{name}() got too many positional arguments")
    arguments = {**_DEFAULTS[name], **dict(zip(names, args, strict=True)), **kwargs}

    if _is_for_onnx():
        if not torch.compiler.is_dynamo_compiling():
            load("samebits.torch.onnx.lowering").check_exportable(name)
        check_constants(name, arguments)
        if is_jit_tracing():
            return _record_for_onnx(name, arguments)
    if not torch.compiler.is_dynamo_compiling():  # to which NumPy's numbers are data, and so no options
        options = arguments.keys() - {*_ARRAYS[name], *_LISTS_OF_ARRAYS[name], *binding.as_given}
        arguments |= {key: arguments[key].tolist() for key in options if hasattr(arguments[key], "tolist")}

    def op(**arguments: Any) -> Any:
        return getattr(torch.ops.samebits, name)(**_with_tensors(name, arguments, _LISTS_OF_ARRAYS[name]))

    return op(**arguments) if binding.traced is None else binding.traced(op, **arguments)


def _is_for_onnx() -> bool:
    return torch.onnx.is_in_onnx_export()


_is_for_onnx._dynamo_marked_constant = True  # type: ignore[attr-defined]  # or Dynamo takes it for False


def is_jit_tracing() -> bool:
    return not torch.compiler.is_dynamo_compiling() and torch._C._is_tracing()  # which Dynamo cannot call


def _with_tensors(name: str, arguments: dict[str, Any], lists: list[str]) -> dict[str, Any]:
    for key in _ARRAYS[name]:
        if key not in lists:
            arguments[key] = None if arguments[key] is None else as_tensor(arguments[key])
    for key in lists:
        arguments[key] = [as_tensor(each) for each in arguments[key]]
    return arguments


def _record_for_onnx(name: str, arguments: dict[str, Any]) -> Any:
    by_image = ["boxes"] if name.endswith("roi_align") and is_by_image(arguments["boxes"]) else []
    arguments = _with_tensors(name, arguments, _LISTS_OF_ARRAYS[name] + by_image)
    return load("samebits.torch.onnx.torchscript").record(name, arguments)
