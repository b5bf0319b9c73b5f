"""Refuses the graphs that cannot be run as the mode would run their code, and drops what does nothing."""

import re
from typing import Any

import torch
from torch.fx import Graph, Node
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols
from torch.utils._pytree import tree_leaves

from samebits.torch.compiled.aliases import Stage, stage_of
from samebits.torch.compiled.nodes import (
    UncapturedError,
    arguments,
    example,
    is_plain,
    name_of,
    nodes_in,
    tensors_of,
)

_READ_VALUES = "item", "tolist", "_local_scalar_dense"
_RESHAPE_IN_PLACE = re.compile(
    "(as_strided|resize(_as)?|set|(un)?squeeze|swapaxes|swapdims|t|transpose)_|set_data"
)
_INDEXING = re.compile(
    "index|gather|scatter|take|put|[gs]etitem|embedding|one_hot|unpool|loss|entropy|repeat_int"
)
_RANKING = "topk", "sort", "argsort", "argmax", "argmin", "max", "min"
_ON_THE_HOST = "reads a tensor's values on the host"
_IDLE = "_set_grad_enabled", "_log_api_usage_once", "_exit_autocast", "_enter_autocast"
_WITHOUT_RESULT = "setitem", "_assert_async", "_assert_scalar", "_assert", "_check", "_assert_tensor_metadata"
# With the place of the argument that lends it.
_TAKE_A_TYPE = {"type_as": 1, "to": 1} | dict.fromkeys(
    ["new_empty", "new_full", "new_ones", "new_tensor", "new_zeros"], 0
)
_HOMES = "torch", "_operator", "math", "builtins"
_NUMBERS = int, float, torch.SymInt, torch.SymFloat, torch.SymBool, torch.Size


def tidy(graph: Graph) -> None:
    for node in graph.nodes:
        if name_of(node) not in _IDLE and node.op != "output" and (reason := _reason_against(node)):
            raise UncapturedError(f"{name_of(node) or node.name} {reason}")
    for node in reversed(graph.nodes):
        name = name_of(node)
        if name == "_enter_autocast" and node.args[2:3] != (False,):
            raise UncapturedError("it turns autocast on")
        if name in _IDLE:
            graph.erase_node(node)
        elif _is_idle_dropout(node) or _is_idle_cast(node):
            node.replace_all_uses_with(node.args[0])
            graph.erase_node(node)
        elif node.op == "call_method" and name in _TAKE_A_TYPE:
            _use_template(graph, node, _TAKE_A_TYPE[name])


def refuse_waiting(graph: Graph) -> None:
    """Once the stages are known. A constant's whole numbers may be read, as when a model checks its sizes."""
    for node in graph.nodes:
        if name_of(node) in _READ_VALUES and stage_of(node) == Stage.INPUTS:
            raise UncapturedError(f"{name_of(node)} {_ON_THE_HOST}")


def _use_template(graph: Graph, node: Node, place: int) -> None:
    """So that a constant stays one, though it takes its type and device from an activation."""
    if isinstance(like := example(node.args[place]) if node.args[place:] else None, torch.Tensor):
        with graph.inserting_before(node):
            template = graph.call_function(torch.empty, (0,), {"dtype": like.dtype, "device": like.device})
        template.meta["example_value"] = like.new_empty(0)
        node.update_arg(place, template)


def _is_idle_dropout(node: Node) -> bool:
    if not (node.target is torch.nn.functional.dropout and is_plain(node)):
        return False
    options = arguments(node, p=0.5, training=True, inplace=False)
    return options is not None and options["training"] is False


def _is_idle_cast(node: Node) -> bool:
    is_cast = node.op == "call_method" and node.target in ("to", "float", "type_as")
    has_no_layout = "memory_format" not in node.kwargs and len(node.args) <= 3
    return is_cast and has_no_layout and example(node) is example(node.args[0])


def _reason_against(node: Node) -> str | None:
    name, value = name_of(node), example(node)
    if name in _READ_VALUES and example(node.args[0]).is_floating_point():
        return _ON_THE_HOST
    if _RESHAPE_IN_PLACE.fullmatch(name):
        return "changes a tensor's shape or memory in place"
    home = getattr(node.target, "__module__", None) or "torch"
    is_foreign = home.partition(".")[0] not in _HOMES or isinstance(
        node.target, torch._ops.HigherOrderOperator
    )
    if node.op in ("call_module", "get_attr") or (node.op == "call_function" and is_foreign):
        return "is not an operation of PyTorch"
    leaves: list[Any] = [each for each in tree_leaves(value) if isinstance(each, (torch.Tensor, *_NUMBERS))]
    if not leaves and name not in _WITHOUT_RESULT and not name.endswith("_") and not _is_arithmetic(node):
        return "changes some state"
    if any(each.layout is not torch.strided or each.is_neg() or each.is_nested for each in tensors_of(value)):
        return "is no plain tensor"
    if free_unbacked_symbols(tensors_of(value)):
        return "has a size that depends on a tensor's values"
    return None


def _is_arithmetic(node: Node) -> bool:
    """Dynamo gives no example for some of its own arithmetic on sizes."""
    inputs = [example(each) for each in node.all_input_nodes]
    return bool(inputs) and all(each is None or isinstance(each, _NUMBERS) for each in inputs)


def takes_any_values(graph: Graph) -> bool:
    """Whether no input can make a step fail, which would end the process's use of a GPU.

    An index is trusted if it comes from a ranking. Any other may lie outside its tensor.
    """
    ranked: set[Node] = set()
    for node in graph.nodes:
        if stage_of(node) < Stage.INPUTS:
            continue
        name = name_of(node)
        operands = nodes_in(node.args[1:]) if name == "getitem" else node.all_input_nodes
        if "assert" in name or (_INDEXING.search(name) and not _integers_among(operands) <= ranked):
            return False
        integers = _integers_among(node.all_input_nodes)
        if integers <= ranked and (integers or name in _RANKING):
            ranked.add(node)
    return True


def _integers_among(operands: list[Node]) -> set[Node]:
    return {
        each
        for each in operands
        for tensor in tensors_of(example(each))
        if stage_of(each) == Stage.INPUTS and not (tensor.is_floating_point() or tensor.dtype is torch.bool)
    }
