"""Records a call for the exporter that is built on `torch.jit.trace`.

A trace would bake a size that is passed as an op's number into the graph, and takes no list of numbers that
may be floats. So a call becomes a `Function` whose inputs are all of its tensors, wherever they stand.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.onnx._internal.torchscript_exporter._globals import GLOBALS
from torch.utils._pytree import tree_flatten, tree_leaves, tree_map_only, tree_unflatten

from samebits.core.arrays import type_name
from samebits.runtime.entry import PUBLIC
from samebits.runtime.onnx.graph import Graph, Value
from samebits.torch.onnx.lowering import lower

_SUFFIXES = {int: "i", list: "i", str: "s", Tensor: "t"}


def record(name: str, arguments: dict[str, Any]) -> Any:
    tensors = [each for each in tree_leaves(arguments) if isinstance(each, Tensor)]
    with untraced(), torch.no_grad():
        results, structure = tree_flatten(PUBLIC[name](**arguments))
        kinds = [(type_name(each.dtype), tuple(each.shape)) for each in tensors]

    def write(graph: Graph, handles: Sequence[Any]) -> list[Any]:
        values = (Value(graph, handle, *kind) for handle, kind in zip(handles, kinds, strict=True))
        return lower(graph, name, **tree_map_only(Tensor, lambda _: next(values), arguments))

    # A refusal that comes now has the caller's line, and is not buried under a print of the whole trace.
    write(Graph(GLOBALS.export_onnx_opset_version, lambda *_: (None, None)), tensors)
    return tree_unflatten(_Call.apply(lambda: results, write, *tensors), structure)


@contextlib.contextmanager
def untraced() -> Iterator[None]:
    state, set_state = torch._C._get_tracing_state(), torch._C._set_tracing_state  # type: ignore[attr-defined]
    set_state(None)
    try:
        yield
    finally:
        set_state(state)


class _Call(torch.autograd.Function):
    @staticmethod
    def forward(_context: Any, results: Callable[[], list[Tensor]], *_: Any) -> tuple[Tensor, ...]:
        return tuple(each.clone() for each in results())  # autograd marks what it is given

    @staticmethod
    def symbolic(context: Any, _results: Any, write: Callable[..., list[Any]], *handles: Any) -> Any:
        return tuple(write(Graph(context.opset, functools.partial(_add_node, context)), handles))


def _add_node(
    context: Any, kind: str, inputs: list[Any], attributes: dict[str, Any], outputs: int
) -> Sequence[Any]:
    attributes = tree_map_only(np.ndarray, torch.from_numpy, attributes)
    typed = {f"{key}_{_SUFFIXES[type(each)]}": each for key, each in attributes.items()}
    results = context.op(kind, *inputs, outputs=outputs, **typed)
    return results if outputs > 1 else [results]
