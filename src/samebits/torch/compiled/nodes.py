"""Reads the nodes of Dynamo's graphs, which call PyTorch as the model's code spells it."""

import inspect
import operator
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node
from torch.nn import functional
from torch.utils._pytree import tree_leaves

from samebits.ops.chains.params import order_of
from samebits.ops.layers.params import Shape

IN_PLACE_OPERATORS = {
    f"i{name}": name
    for name in [
        "add",
        "sub",
        "mul",
        "truediv",
        "floordiv",
        "mod",
        "pow",
        "matmul",
        "and",
        "or",
        "xor",
        "lshift",
        "rshift",
    ]
}

_NOT_IN_PLACE = "and_", "or_", "not_", "is_"


class UncapturedError(Exception):
    """Says why a module must run step by step in the mode."""


def name_of(node: Node) -> str:
    """Such as "add" for `+`, `torch.add` and the method. Another library's operation has its namespace."""
    target = node.target
    if isinstance(target, (torch._ops.OpOverload, torch._ops.OpOverloadPacket)):
        return str(getattr(target, "overloadpacket", target)).removeprefix("aten.")
    name = target if isinstance(target, str) else getattr(target, "__name__", "")
    return (name[2:-2] if name.endswith("__") else name) if node.op.startswith("call") else ""


def is_plain(node: Node) -> bool:
    """Whether it is a method or a public function, and so has the arguments that its name suggests."""
    owners = torch, functional, operator
    return node.op == "call_method" or any(node.target is getattr(each, name_of(node), 0) for each in owners)


def example(value: Any) -> Any:
    """What Dynamo computed for a node: fake tensors, whose sizes may be symbols."""
    return value.meta.get("example_value") if isinstance(value, Node) else value


def tensors_of(value: Any) -> list[Tensor]:
    return [each for each in tree_leaves(value) if isinstance(each, Tensor)]


def nodes_in(value: Any) -> list[Node]:
    found: list[Node] = []
    torch.fx.map_arg(value, found.append)
    return found


def sizes_of(node: Node) -> tuple[Any, ...]:
    """Numbers and expressions. Comparing these, unlike symbols, adds no guard to the graph."""
    return tuple(each.node.expr if isinstance(each, torch.SymInt) else each for each in example(node).shape)


def strides_of(node: Node) -> Shape:
    """Those of the call that was captured."""
    strides: Any = example(node).stride()
    return tuple(getattr(getattr(each, "node", None), "hint", each) for each in strides)


def memory_order(node: Node) -> Shape:
    return order_of(strides_of(node))


def arguments(node: Node, **defaults: Any) -> dict[str, Any] | None:
    """All but the first, by the names and in the order of `defaults`. None if it has any others."""
    if not node.args or len(node.args) > len(defaults) + 1 or not node.kwargs.keys() <= defaults.keys():
        return None
    return defaults | dict(zip(defaults, node.args[1:], strict=False)) | node.kwargs


def inplace_argument(node: Node) -> inspect.BoundArguments | None:
    """All of its arguments, if one is `inplace=True`."""
    if not inspect.isfunction(node.target) or node.target.__module__ != functional.__name__:
        return None
    bound = inspect.signature(node.target).bind(*node.args, **node.kwargs)
    return bound if bound.arguments.get("inplace") else None


def written_by(node: Node) -> list[Node]:
    name, schema = name_of(node), getattr(node.target, "_schema", None)
    if name in IN_PLACE_OPERATORS or name == "setitem" or (name.endswith("_") and name not in _NOT_IN_PLACE):
        found = nodes_in(node.args[:1] or node.kwargs)
    elif bound := inplace_argument(node):
        found = nodes_in(bound.args[:1])
    else:
        found = node.all_input_nodes if schema and schema.is_mutable else nodes_in(node.kwargs.get("out"))
    return [each for each in found if tensors_of(example(each))]
