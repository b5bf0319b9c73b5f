"""Finds the links of chains among a graph's nodes. Each takes the steps of the mode's rule."""

from typing import Any, NamedTuple

import torch
from torch.fx import Node

from samebits.ops.chains.params import LINKS, MAX_DIMENSIONS
from samebits.torch.compiled.nodes import IN_PLACE_OPERATORS, arguments, example, is_plain, name_of, sizes_of
from samebits.torch.mode.rules.extremes import is_no_zero

# With the chain's value on the left, and on the right.
_ARITHMETIC = {
    spelling: links
    for spellings, links in {
        "add": ("add", "add"),
        "sub subtract": ("subtract", "subtract_from"),
        "mul multiply": ("multiply", "multiply"),
        "truediv div divide true_divide": ("divide_by", "divide_into"),
    }.items()
    for spelling in spellings.split()
}
_BOUNDS = {
    "clamp": {"min": None, "max": None},
    "clip": {"min": None, "max": None},
    "clamp_min": {"min": None},
    "clamp_max": {"max": None},
}


class Applied(NamedTuple):
    """A link, with its operands: nodes or numbers."""

    link: str
    operands: tuple[Any, ...] = ()


Readings = dict[Node, list[Applied]]
"""For each argument that could be the chain's value, the links that the node takes it through."""


def is_fusible(value: Any) -> bool:
    tensor = example(value)
    return (
        isinstance(value, Node)
        and isinstance(tensor, torch.Tensor)
        and tensor.dtype is torch.float32
        and (tensor.is_cpu or tensor.is_cuda)
        and tensor.ndim <= MAX_DIMENSIONS
        and 0 not in sizes_of(value)
    )


def are_fusible(node: Node, *others: Any) -> bool:
    return is_fusible(node) and all(
        is_fusible(each) and example(each).device == example(node).device for each in others
    )


def readings(node: Node) -> Readings:
    """Also of an in-place form. Empty if it is no elementwise step that chains have."""
    if not (is_plain(node) and node.args and is_fusible(node)):
        return {}
    name = IN_PLACE_OPERATORS.get(name_of(node), name_of(node).removesuffix("_"))
    if name in _ARITHMETIC:
        return _of_arithmetic(node, *_ARITHMETIC[name])
    links = _of_function(node, name) if are_fusible(node, node.args[0]) else None
    return {node.args[0]: links} if links else {}  # type: ignore[dict-item]


def _is_number(value: Any) -> bool:
    return type(value) in (int, float) or isinstance(example(value), (torch.SymInt, torch.SymFloat))


def _of_arithmetic(node: Node, from_left: str, from_right: str) -> Readings:
    if len(node.args) != 2 or node.kwargs:
        return {}
    left, right = node.args
    tensors: list[Any] = [each for each in node.args if not _is_number(each)]
    # `2 / x` is a reciprocal and then a product.
    if not are_fusible(node, *tensors) or (from_right == "divide_into" and _is_number(left)):
        return {}
    both = {left: [Applied(from_left, (right,))]}
    both.setdefault(right, [Applied(from_right, (left,))])
    return {each: both[each] for each in tensors}


def _of_function(node: Node, name: str) -> list[Applied] | None:
    if name in _BOUNDS and (options := arguments(node, **_BOUNDS[name])):
        return _clamping(options.get("min"), options.get("max"))
    if name == "hardtanh" and (options := arguments(node, min_val=-1.0, max_val=1.0, inplace=False)):
        return _clamping(options["min_val"], options["max_val"])
    if name == "leaky_relu" and (options := arguments(node, negative_slope=0.01, inplace=False)):
        return (
            [Applied(name, (options["negative_slope"],))] if _is_number(options["negative_slope"]) else None
        )
    if name == "gelu" and (options := arguments(node, approximate="none")):
        return [Applied("gelu" if options["approximate"] == "none" else "gelu_tanh")]
    is_function = (
        name in LINKS and not LINKS[name].operands and name != "softplus"
    )  # whose rule has more steps
    return [Applied(name)] if is_function and arguments(node, inplace=False) else None


def _clamping(low: Any, high: Any) -> list[Applied] | None:
    is_relu = str(low) in ("0", "0.0")
    if not (is_relu or is_no_zero(low)) or not is_no_zero(high):
        return None
    from_below = [Applied("relu")] if is_relu else [Applied("at_least", (low,))] * (low is not None)
    return from_below + [Applied("at_most", (high,))] * (high is not None)
