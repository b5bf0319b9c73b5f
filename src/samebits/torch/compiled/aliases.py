"""Which nodes may share memory, who writes to it, and so what may be moved, fused or laid out anew."""

import enum
import operator
from dataclasses import dataclass, field

import torch
from torch.fx import Graph, Node

from samebits.torch.compiled import nodes
from samebits.torch.compiled.nodes import example, name_of, tensors_of, written_by
from samebits.torch.compiled.spellings import readings

# Whether these return their input's memory may depend on its strides.
_MAYBE_VIEWS = frozenset(
    [
        "reshape",
        "reshape_as",
        "flatten",
        "ravel",
        "contiguous",
        "to",
        "type",
        "type_as",
        "cpu",
        "cuda",
        "float",
        "double",
        "half",
        "bfloat16",
        "long",
        "int",
        "bool",
        "as_tensor",
        "asarray",
        "einsum",
        "meshgrid",
    ]
)
_READ_STRIDES = frozenset(
    ["as_strided", "as_strided_copy", "as_strided_scatter", "stride", "storage_offset", "_unsafe_view"]
)


class Stage(enum.IntEnum):
    """What a node's value depends on, and so when it is computed."""

    WEIGHTS = 0
    SIZES = 1
    INPUTS = 2


@dataclass(eq=False)
class Memory:
    holders: list[Node]
    writers: list[Node] = field(default_factory=list)
    is_laid_out: bool = False  # as in eager code, so that each view is one there and here

    @property
    def is_given(self) -> bool:
        return any(each.op == "placeholder" for each in self.holders)


def stage_of(node: Node) -> Stage:
    return node.meta["stage"]


def shares_storage(node: Node, source: Node) -> bool:
    """In the call that Dynamo traced."""
    own, other = (
        {tensor.untyped_storage()._cdata for tensor in tensors_of(example(each))} for each in (node, source)
    )
    return not node.meta.get("is_fresh") and not own.isdisjoint(other)


def is_view_call(node: Node) -> bool:
    """Whether it is a `view` that `reshape` can stand in for."""
    is_call = node.op == "call_method" and node.target in ("view", "view_as")
    return is_call and not node.kwargs and not isinstance(node.args[1], torch.dtype)


class Aliases:
    """Making this also rewrites each in-place step whose old value is not read later, so that it fuses."""

    def __init__(self, graph: Graph, weights: set[Node]) -> None:
        self.places = {node: place for place, node in enumerate(graph.nodes)}
        self.memory: dict[Node, Memory] = {}
        for node in graph.nodes:
            if self._is_last_use(node):
                self._write_elsewhere(node)
            self._note(node)
        self.results = nodes.nodes_in(graph.output_node().args)
        self._given_writers = [
            each for memory in {*self.memory.values()} if memory.is_given for each in memory.writers
        ]
        self._settle_layouts()
        self._settle_stages(graph, weights)

    def is_settled(self, node: Node) -> bool:
        """Whether nothing that it reads is written afterwards, so that it may run later."""
        read = [self.memory[each] for each in node.all_input_nodes]
        writers = [each for memory in read for each in memory.writers]
        if any(each.is_given for each in read):  # another call's arguments may overlap
            writers += self._given_writers
        return all(self.places[each] < self.places[node] for each in writers)

    def note_view(self, node: Node, source: Node) -> None:
        self.memory[node], self.places[node] = self.memory[source], self.places[source]

    def _note(self, node: Node) -> None:
        self.memory[node] = Memory([node])
        written = written_by(node)
        if node.op == "placeholder":
            sources = [each for each in self.memory if each is not node and shares_storage(node, each)]
        else:
            may_view = name_of(node) in _MAYBE_VIEWS and tensors_of(example(node))
            viewed = nodes.nodes_in(node.args[name_of(node) == "einsum" :][:1]) if may_view else []
            sources = [each for each in node.all_input_nodes if each in viewed or shares_storage(node, each)]
        for source in *sources, *written:
            self._join(self.memory[source], self.memory[node])
        if written:
            self.memory[node].writers.append(node)

    def _join(self, memory: Memory, other: Memory) -> None:
        if memory is not other:
            memory.holders += other.holders
            memory.writers += other.writers
            self.memory.update(dict.fromkeys(other.holders, memory))

    def _is_last_use(self, node: Node) -> bool:
        if len(written := written_by(node)) != 1 or written[0] not in readings(node):
            return False
        memory = self.memory[written[0]]
        readers = [user for each in memory.holders if each is not written[0] for user in each.users]
        return not memory.is_given and all(self.places[each] < self.places[node] for each in readers)

    def _write_elsewhere(self, node: Node) -> None:
        (target,), name = written_by(node), name_of(node)
        target.replace_all_uses_with(node, lambda user: self.places[user] > self.places[node])
        node.meta["is_fresh"] = True
        if bound := nodes.inplace_argument(node):
            bound.arguments["inplace"] = False
            node.args, node.kwargs = bound.args, bound.kwargs
        elif name in nodes.IN_PLACE_OPERATORS:
            node.op, node.target = "call_function", getattr(operator, nodes.IN_PLACE_OPERATORS[name])
        elif node.op == "call_method":
            node.target = name[:-1]
        else:
            node.target = getattr(torch, name[:-1], None) or getattr(torch.nn.functional, name[:-1])

    def _is_shared(self, result: Node) -> bool:
        memory = self.memory[result]
        return bool(tensors_of(example(result))) and (
            memory.is_given or len({*memory.holders} & {*self.results}) > 1
        )

    def _settle_layouts(self) -> None:
        for node, memory in self.memory.items():
            name = name_of(node)
            if name in _READ_STRIDES or (name == "view" and not is_view_call(node)):
                self.memory[node.all_input_nodes[0]].is_laid_out = True
            memory.is_laid_out |= bool(memory.writers)
        for node in self.results:
            self.memory[node].is_laid_out |= self._is_shared(node)

    def _settle_stages(self, graph: Graph, weights: set[Node]) -> None:
        """All that holds some memory waits for its last write. Each call makes results that share memory."""
        floors = {self.memory[each]: Stage.INPUTS for each in self.results if self._is_shared(each)}
        floors |= {each: Stage.INPUTS for each in self.memory.values() if each.is_given and each.writers}
        while True:
            for node in graph.nodes:
                stages = [floors.get(self.memory[node], Stage.WEIGHTS), *map(stage_of, node.all_input_nodes)]
                if node.op == "placeholder" and node not in weights:
                    stages.append(Stage.INPUTS if tensors_of(example(node)) else Stage.SIZES)
                node.meta["stage"] = max(stages)
            needed = {each: self._stage_of_writes(each) for each in {*self.memory.values()} if each.writers}
            if all(floors.get(each, Stage.WEIGHTS) >= stage for each, stage in needed.items()):
                return
            floors |= needed

    def _stage_of_writes(self, memory: Memory) -> Stage:
        last = max(map(self.places.__getitem__, memory.writers))
        earlier = [user for each in memory.holders for user in each.users if self.places[user] <= last]
        return max(map(stage_of, (*memory.holders, *earlier)))
