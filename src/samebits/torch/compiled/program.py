"""Turns Dynamo's graph into three functions: of the weights, of the sizes too, and of the inputs too."""

import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch.fx import Graph, GraphModule, Node

from samebits.torch.compiled.aliases import Aliases, Stage, stage_of
from samebits.torch.compiled.fusing import Fuser
from samebits.torch.compiled.layouts import free_layouts
from samebits.torch.compiled.nodes import UncapturedError, example, name_of, tensors_of, written_by
from samebits.torch.compiled.tidying import refuse_waiting, takes_any_values, tidy

Values = dict[str, Any]
"""By the names of their nodes."""


class Part(NamedTuple):
    module: GraphModule
    takes: list[str]
    gives: list[str]

    def extend(self, values: Values) -> Values:
        found = self.module.forward(*[values[name] for name in self.takes])
        return values | dict(zip(self.gives, found, strict=True))


class Program:
    """It holds no tensor, and takes any sizes that Dynamo's guards let through."""

    def __init__(self, graph: Graph, is_weight: Sequence[bool], frees_results: bool) -> None:
        """`frees_results` if the caller takes them in any layout."""
        tidy(graph)
        given = graph.find_nodes(op="placeholder")
        self.device = _device_of(graph)
        self._passed_on = _take_out_given_results(graph, given)
        weights = [node for node, flag in zip(given, is_weight, strict=True) if flag]
        aliases = Aliases(graph, {node for node in weights if example(node).device == self.device})
        refuse_waiting(graph)
        self.is_pure = not any(aliases.memory[each].writers for each in given)
        self.takes_any_values = takes_any_values(graph)
        can_copy = not any(aliases.memory[each].is_laid_out for each in given)
        free_layouts(graph, aliases, frees_results)
        Fuser(graph, aliases).fuse()
        _copy_constant_results(graph)
        self.can_replay = can_copy and _stays_on(self.device, graph)
        for node in reversed(graph.nodes):  # frees the fake tensors, once their users have been read
            has_effect = bool(written_by(node)) or name_of(node) == "_assert_async"
            node.meta = {"stage": stage_of(node), "has_effect": has_effect}
        self.of_weights, self.of_sizes, self.of_inputs = (_part(graph, stage) for stage in Stage)
        self.names = {stage: [each.name for each in given if stage_of(each) == stage] for stage in Stage}
        self.pick = {stage: _picker([stage_of(each) == stage for each in given]) for stage in Stage}

    def arguments(self, constants: Values, inputs: Sequence[torch.Tensor]) -> list[Any]:
        """For `of_inputs`."""
        values = constants | dict(zip(self.names[Stage.INPUTS], inputs, strict=True))
        return [values[name] for name in self.of_inputs.takes]

    def run_steps(self, constants: Values, inputs: Sequence[torch.Tensor]) -> Sequence[Any]:
        results: Sequence[Any] = self.of_inputs.module.forward(*self.arguments(constants, inputs))
        return results

    def all_results(self, made: Sequence[Any], given: Sequence[Any]) -> list[Any]:
        results = list(made)
        for place, source in self._passed_on:
            results.insert(place, given[source])
        return results


def _take_out_given_results(graph: Graph, given: list[Node]) -> list[tuple[int, int]]:
    """For each result that is an argument itself, its place and the argument's."""
    output = graph.output_node()
    results: Any = output.args[0]
    output.args = (tuple(each for each in results if each not in given),)
    return [(place, given.index(each)) for place, each in enumerate(results) if each in given]


def _copy_constant_results(graph: Graph) -> None:
    """The caller may write to them."""
    output = graph.output_node()
    for node in output.all_input_nodes:
        if stage_of(node) < Stage.INPUTS and isinstance(example(node), torch.Tensor):
            with graph.inserting_before(output):
                output.replace_input_with(node, copy := graph.call_method("clone", (node,)))
            copy.meta = node.meta | {"stage": Stage.INPUTS}


def _picker(flags: list[bool]) -> Callable[[Sequence[Any]], Sequence[Any]]:
    places = [place for place, flag in enumerate(flags) if flag]
    return operator.itemgetter(*places) if places[1:] else lambda values: [values[each] for each in places]


def _device_of(graph: Graph) -> torch.device:
    devices = {tensor.device for node in graph.nodes for tensor in tensors_of(example(node))}
    others = devices - {torch.device("cpu")}
    if len(others) > 1 or any(each.type != "cuda" for each in others):
        raise UncapturedError("its tensors are on several GPUs, or on another kind of device")
    return others.pop() if others else torch.device("cpu")


def _stays_on(device: torch.device, graph: Graph) -> bool:
    made = [example(node) for node in graph.nodes if stage_of(node) == Stage.INPUTS]
    return all(tensor.device == device for tensor in tensors_of(made))


def _part(graph: Graph, stage: Stage) -> Part:
    output = graph.output_node()
    output.meta["stage"] = Stage.INPUTS
    own = [node for node in graph.nodes if stage_of(node) == stage and node.op != "placeholder"]
    inside = set(own)
    taken = list(dict.fromkeys(each for node in own for each in node.all_input_nodes if each not in inside))
    part = Graph()
    copies = {node: part.placeholder(node.name) for node in taken}
    for node in own:
        copies[node] = part.node_copy(node, copies.__getitem__)
    later = [node for node in own if any(stage_of(user) > stage for user in node.users)]
    if stage < Stage.INPUTS:
        part.output([copies[node] for node in later])
    return Part(GraphModule({}, part), [each.name for each in taken], [each.name for each in later])
