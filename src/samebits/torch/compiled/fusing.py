"""Rewrites a graph so that products end in their elementwise steps, and other such steps run as chains.

No step is folded into another or moved past one: each keeps its operands and its rounding.
"""

import functools
import operator
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.fx import Graph, Node
from torch.nn import functional

from samebits.ops.chains.params import LINKS, MAX_LINKS, MAX_OPERANDS, Ending, Residual
from samebits.ops.layers.params import pair
from samebits.torch.compiled import constants, steps
from samebits.torch.compiled.aliases import Aliases, Stage, stage_of
from samebits.torch.compiled.copies import copy_in_jobs
from samebits.torch.compiled.nodes import arguments, example, nodes_in, sizes_of, strides_of
from samebits.torch.compiled.spellings import Applied, Readings, are_fusible, readings


@dataclass
class _Product:
    weight: Node
    bias: Node | None
    window: steps.Window | None


@dataclass
class _Group:
    """Nodes that become one step, or a few, in the place of the last."""

    source: Node
    product: _Product | None = None
    members: list[Node] = field(default_factory=list)
    links: list[Applied] = field(default_factory=list)


def call(graph: Graph, function: Callable[..., Any], *args: Any) -> Node:
    node = graph.call_function(function, args)
    node.meta["stage"] = max(map(stage_of, nodes_in(args)), default=Stage.WEIGHTS)
    return node


def _is_constant(value: Any) -> bool:
    return not isinstance(value, Node) or stage_of(value) < Stage.INPUTS


class Fuser:
    def __init__(self, graph: Graph, aliases: Aliases) -> None:
        self._graph, self._aliases = graph, aliases
        self._call = functools.partial(call, graph)
        self._packed: dict[Node, Node] = {}
        self._by_channel: set[Node] = set()
        self._replaced: dict[Node, Node] = {}

    def fuse(self) -> None:
        groups: dict[Node, _Group] = {}
        for node in list(self._graph.nodes):
            if stage_of(node) < Stage.INPUTS or not self._aliases.is_settled(node):
                continue
            if product := _product_of(node):
                groups[node] = _Group(node.args[0], product, [node])
            elif found := readings(node) or self._norm_readings(node):
                groups[node] = _extended(groups, node, found)
            else:
                copy_in_jobs(node)
        for last, group in groups.items():
            # PyTorch's own kernel is as quick for one step, and needs no compiling.
            if group.product or group.members[1:] or example(last).is_cpu:
                self._replace(last, group)

    def _norm_readings(self, node: Node) -> Readings:
        names = dict.fromkeys(("running_mean", "running_var", "weight", "bias"))
        options = arguments(node, **names, training=False, momentum=0.1, eps=1e-5)
        if node.target is not functional.batch_norm or options is None or options["training"] is not False:
            return {}
        x, vectors = node.args[0], [options[name] for name in names]
        given = [each for each in vectors if each is not None]
        if None in vectors[:2] or not are_fusible(node, x, *given) or not all(map(_is_constant, given)):
            return {}
        if not (isinstance(options["eps"], float) and options["eps"] >= 0):
            return {}
        with self._graph.inserting_before(node):
            both = self._call(constants.norm_factors, *vectors, options["eps"], example(x).ndim)
            factors = tuple(self._call(operator.getitem, both, at) for at in (0, 1))
        if example(x).ndim in (2, 4):
            self._by_channel.update(factors)
        return {x: [Applied("scale_and_shift", factors)]}  # type: ignore[dict-item]

    def _replace(self, last: Node, group: _Group) -> None:
        device = example(last).device
        with self._graph.inserting_before(last):
            value, links = self._current(group.source), list(group.links)
            if group.product:
                value = self._ended_product(value, group.product, links, last)
            while links:
                taken = _first_chain(links)
                operands = [self._operand(each, device) for link in taken for each in link.operands]
                value = self._call(steps.chaining(tuple(each.link for each in taken)), value, *operands)
        value.meta |= last.meta
        self._replaced[last] = value
        last.replace_all_uses_with(value)
        for member in reversed(group.members):
            self._graph.erase_node(member)

    def _current(self, value: Any) -> Any:
        return self._replaced.get(value, value)

    def _operand(self, value: Any, device: torch.device) -> Node:
        is_tensor = isinstance(example(value), torch.Tensor) or (
            isinstance(value, Node) and example(value) is None
        )
        return self._current(value) if is_tensor else self._call(constants.number, value, device)

    def _ended_product(self, x: Node, product: _Product, links: list[Applied], last: Node) -> Node:
        """Takes from `links` those that its ending runs."""
        weight, device = product.weight, example(last).device
        if weight not in self._packed:
            self._packed[weight] = self._call(constants.packed, weight)
        filters, rows, residual, ending = sizes_of(weight)[0], [None] * 3, None, Ending()
        if isinstance(filters, int) and filters > (product.window[3] if product.window else 1):
            rows = self._take_rows(links, last, product.window is not None)
            residual, ending = _take_rest(links, last)
        table = None
        if any(each is not None for each in rows):
            operands = [None if each is None else self._operand(each, device) for each in rows]
            table = self._call(constants.ending_table, filters, device, *operands)
        step = steps.multiplying(product.window, ending._replace(has_table=table is not None))
        return self._call(step, x, self._packed[weight], *map(self._current, (product.bias, table, residual)))

    def _take_rows(self, links: list[Applied], last: Node, is_image: bool) -> list[Any]:
        def is_by_filter(value: Any) -> bool:
            if value in self._by_channel:
                return is_image or example(last).ndim == 2
            if not isinstance(example(value), torch.Tensor):
                return not isinstance(value, Node) or example(value) is not None
            filter_axis, backwards = 2 if is_image else 0, sizes_of(value)[::-1]
            return _is_constant(value) and all(
                size == 1 or at == filter_axis for at, size in enumerate(backwards)
            )

        def take(*names: str) -> tuple[Any, ...]:
            fits = links and links[0].link in names and all(map(is_by_filter, links[0].operands))
            return links.pop(0).operands if fits else ()

        return [*[*take("multiply", "scale_and_shift"), None, None][:2], *(take("add") or [None])]


def _product_of(node: Node) -> _Product | None:
    if node.target is torch.conv2d:
        options = arguments(node, weight=None, bias=None, stride=1, padding=0, dilation=1, groups=1)
    else:
        options = arguments(node, weight=None, bias=None) if node.target is functional.linear else None
    if options is None:
        return None
    x, (weight, bias, *window) = node.args[0], options.values()
    if nodes_in(window) or not are_fusible(node, x, weight, *nodes_in(bias)) or not _is_constant(weight):
        return None
    if bias is not None and (sizes_of(bias) != sizes_of(weight)[:1] or strides_of(bias) != (1,)):
        return None
    if not window:
        return _Product(weight, bias, None) if example(weight).ndim == 2 else None
    stride, padding, dilation, groups = window
    padding = padding if isinstance(padding, str) else pair("padding", padding)
    settled = pair("stride", stride), padding, pair("dilation", dilation), groups
    return _Product(weight, bias, settled) if example(x).ndim == 4 else None


def _extended(groups: dict[Node, _Group], node: Node, found: Readings) -> _Group:
    """The group of an argument that only this node reads, if there is one. Else a new group."""
    whole = [each for each in found if sizes_of(each) == sizes_of(node)]
    free = [
        each for each in whole if each in groups and len(each.users) == nodes_in(node.args).count(each) == 1
    ]
    source = max(free, key=lambda each: groups[each].product is not None) if free else [*whole, *found][0]
    group = groups.pop(source) if free else _Group(source)
    group.members.append(node)
    group.links += found[source]
    return group


def _take_rest(links: list[Applied], last: Node) -> tuple[Node | None, Ending]:
    """An activation, and a residual before or after it."""

    def take_residual() -> Node | None:
        other = links[0].operands[0] if links and links[0].link == "add" else None
        is_whole = isinstance(example(other), torch.Tensor) and sizes_of(other) == sizes_of(last)  # type: ignore[arg-type]
        return links.pop(0).operands[0] if is_whole else None

    before = take_residual()
    is_quick = links and not links[0].operands and not LINKS[links[0].link].in_float64
    activation = links.pop(0).link if is_quick else ""
    after = None if before else take_residual()
    when = Residual.BEFORE if before else Residual.AFTER if after else Residual.NONE
    return before or after, Ending(False, when, activation)


def _first_chain(links: list[Applied]) -> list[Applied]:
    """Takes as many as one kernel can."""
    taken: list[Applied] = []
    while (
        links
        and len(taken) < MAX_LINKS
        and sum(len(each.operands) for each in (*taken, links[0])) <= MAX_OPERANDS
    ):
        taken.append(links.pop(0))
    return taken
