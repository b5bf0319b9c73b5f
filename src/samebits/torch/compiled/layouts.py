"""Lets activations stay channels-last inside a graph, and gives them eager's layout wherever that shows."""

import torch
from torch import Tensor
from torch.fx import Graph, Node

from samebits.ops.layers.params import Shape
from samebits.torch.compiled import steps
from samebits.torch.compiled.aliases import Aliases, Stage, is_view_call, shares_storage, stage_of
from samebits.torch.compiled.fusing import call
from samebits.torch.compiled.nodes import example, memory_order
from samebits.torch.compiled.spellings import is_fusible


def free_layouts(graph: Graph, aliases: Aliases, results_too: bool) -> None:
    """A `view` needs certain strides. Where nothing can tell, a `reshape` does as well."""
    for node, memory in list(aliases.memory.items()):
        if stage_of(node) < Stage.INPUTS or node.op in ("placeholder", "output") or not _has_order(node):
            continue
        if not memory.is_laid_out and is_view_call(node):
            node.target = "reshape" if node.target == "view" else "reshape_as"
        if memory.is_laid_out and not _is_view(node):
            _lay_out(graph, aliases, node, list(node.users))
        elif not memory.is_laid_out and node in aliases.results and not results_too:
            _lay_out(graph, aliases, node, [graph.output_node()])


def _has_order(node: Node) -> bool:
    return isinstance(example(node), Tensor)


def _is_view(node: Node) -> bool:
    """Of a tensor, or one of several that a tensor was split into."""
    sources = [each for each in node.all_input_nodes if shares_storage(node, each)]
    return any(_has_order(each) or _is_view(each) for each in sources)


def _lay_out(graph: Graph, aliases: Aliases, node: Node, users: list[Node]) -> None:
    if example(node).ndim < 2:
        return
    with graph.inserting_after(node):
        ordered = call(graph, steps.in_order if is_fusible(node) else _in_order, node, memory_order(node))
    ordered.meta |= node.meta
    for user in users:
        user.replace_input_with(node, ordered)
    aliases.note_view(ordered, node)


def _in_order(x: Tensor, order: Shape) -> Tensor:
    if steps.is_in_order(x, order):
        return x
    return torch.empty_permuted(x.shape, order, dtype=x.dtype, device=x.device).copy_(x)
