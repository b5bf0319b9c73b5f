"""Translates `torch.ops.samebits` for the exporter that is built on `torch.export`."""

import functools
import traceback
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from onnxscript import ir, opset18
from torch.onnx._internal.exporter._registration import ONNXRegistry
from torch.utils._pytree import tree_map_only

from samebits.runtime.onnx.graph import TYPE_CODES, Graph, Value
from samebits.torch.library import BINDINGS, arguments_of
from samebits.torch.onnx.lowering import check_exportable, lower

_TYPE_NAMES = {code: name for name, code in TYPE_CODES.items()}


def register(name: str) -> None:
    """With the export that is running, unless its `custom_translation_table` has the op.

    PyTorch has no lasting table for a library's translations. Each export makes its own before it first calls
    the model, which may be before `samebits.torch` is imported, so that one is found among the callers.
    """
    op = getattr(torch.ops.samebits, name).default
    for frame, _ in traceback.walk_stack(None):
        if frame.f_globals.get("__name__", "").startswith("torch.onnx."):
            registry = frame.f_locals.get("registry")
            if isinstance(registry, ONNXRegistry) and not registry.is_registered(op):
                registry.register_op(op, lambda *args, **kwargs: _translate(name, args, kwargs))


def _translate(name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    check_exportable(name)
    graph, schema = Graph(18, _add_node), arguments_of(name)  # the exporter converts to the opset asked for
    arguments: dict[str, Any] = {each.name: each.default_value for each in schema}
    arguments |= dict(zip(arguments, args, strict=False)) | kwargs
    if "dtype" in arguments:
        arguments["dtype"] = _TYPE_NAMES.get(arguments["dtype"])
    arguments = tree_map_only(ir.Value, functools.partial(_value, graph), arguments)
    function, kernel = functools.partial(lower, graph, name), BINDINGS[name].kernel
    results = kernel(function, **arguments) if kernel else function(**arguments)
    return results if len(results) > 1 else results[0]


def _value(graph: Graph, given: Any) -> Value:
    shape = tuple(size if isinstance(size, int) else None for size in given.shape)
    return Value(graph, given, _TYPE_NAMES[given.dtype], shape)


def _add_node(kind: str, inputs: list[Any], attributes: dict[str, Any], outputs: int) -> Sequence[Any]:
    results = getattr(opset18, kind)(*inputs, **tree_map_only(np.ndarray, ir.tensor, attributes))
    return results if outputs > 1 else [results]
