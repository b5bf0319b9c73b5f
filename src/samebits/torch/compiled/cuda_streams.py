"""Spreads a program's small steps over several streams, so that its CUDA graph runs them side by side.

The upper levels of a pyramid, or attention's three projections, each fill only a part of a GPU.
"""

import math
import weakref
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch.fx import GraphModule, Interpreter, Node

from samebits.torch.compiled.nodes import tensors_of
from samebits.torch.compiled.recording import storage_address
from samebits.torch.compiled.steps import is_product

SIDE_STREAMS = 3
# These get a graph of their own, and run while the host launches the rest, which takes 1 µs for each step.
FIRST_STEPS = 16
MAX_SMALL_BYTES = 2**23  # of a result. A larger one fills the GPU
# Multiply-adds. A product with more has few and long programs, which pile up on the processors that are free.
MAX_SMALL_WORK = 2**28


class Measuring(Interpreter):
    """Notes the bytes that each step makes, and the most that live at once. A view makes none."""

    def __init__(self, module: GraphModule) -> None:
        super().__init__(module)
        self.extra_traceback, self.peak = False, 0
        self.made: dict[Node, int] = {}
        self.large: set[Node] = set()
        self._alive: weakref.WeakSet[torch.UntypedStorage] = weakref.WeakSet()

    def run(self, *args: Any, **kwargs: Any) -> Any:
        try:
            return super().run(*args, **kwargs)
        finally:  # both would hold tensors
            self.env, self.args_iter = {}, iter(())

    def run_node(self, node: Node) -> Any:
        result = super().run_node(node)
        if node.op.startswith("call"):
            read = tensors_of(self.fetch_args_kwargs_from_env(node))
            known = set(map(storage_address, read))
            fresh = [each for each in tensors_of(result) if storage_address(each) not in known]
            self.made[node] = sum(each.nbytes for each in fresh)
            work = result.numel() * math.prod(read[1].shape[1:]) if is_product(node.target) else 0
            if self.made[node] > MAX_SMALL_BYTES or work > MAX_SMALL_WORK:
                self.large.add(node)
            self._alive.update(each.untyped_storage() for each in fresh)
            self.peak = max(self.peak, sum(each.nbytes() for each in self._alive))
        return result


class _Done(NamedTuple):
    """A step: its lane, its event, and for each lane how many steps are known to have ended with it."""

    lane: int
    event: Any
    clock: tuple[int, ...]


@dataclass
class _Lane:
    stream: Any
    last: _Done
    turn: int = 0
    # PyTorch reuses memory in the order of its own stream. So what another lane reads is held meanwhile.
    lent: list[tuple[torch.Tensor, _Done]] = field(default_factory=list)


def _follows(clock: tuple[int, ...], step: _Done) -> bool:
    return clock[step.lane] >= step.clock[step.lane]


def _latest(steps: list[_Done]) -> tuple[int, ...]:
    return tuple(map(max, zip(*(each.clock for each in steps), strict=True)))


class Spreading(Interpreter):
    """The first of the streams is the current one, which all others leave from. The caller joins them."""

    def __init__(self, measured: Measuring, streams: list[Any], cut: Callable[[], None]) -> None:
        """`cut` joins the streams, and begins another graph."""
        super().__init__(measured.module)
        self.extra_traceback, self._made, self._large = False, measured.made, measured.large
        making = [node for node, size in measured.made.items() if size]
        self._cut, self._cuts_before = cut, making[FIRST_STEPS] if len(making) > 4 * FIRST_STEPS else None
        self._streams = streams
        self._owners: dict[int, int] = {}  # by the address of a storage, as are the writers
        self._begin()

    def _begin(self) -> None:
        idle = (0,) * len(self._streams)
        self._start = _Done(0, self._streams[0].record_event(), (1, *idle[1:]))
        self._lanes = [_Lane(each, _Done(at, None, idle)) for at, each in enumerate(self._streams)]
        self._lanes[0].last = self._start
        self._writers: dict[int, _Done] = {}

    def run_node(self, node: Node) -> Any:
        has_effect = node.op.startswith("call") and node.meta["has_effect"]
        if not (has_effect or self._made.get(node)):
            return super().run_node(node)
        if node is self._cuts_before:
            self._cut()
            self._begin()
        read = tensors_of(self.fetch_args_kwargs_from_env(node))
        before = [self._start, *(self._writers.get(storage_address(each), self._start) for each in read)]
        if has_effect:  # a write waits for every earlier reader
            before += [each.last for each in self._lanes]
        place = 0 if has_effect or node in self._large else self._free_lane(_latest(before))
        lane = self._lanes[place]
        clock = list(self._wait(lane, before))
        torch.cuda.set_stream(lane.stream)
        result = super().run_node(node)
        torch.cuda.set_stream(self._lanes[0].stream)
        clock[place] += 1
        lane.last = done = _Done(place, lane.stream.record_event(), tuple(clock))
        lane.turn = 1 + max(each.turn for each in self._lanes)
        for each in read:
            if (owner := self._owners.get(storage_address(each), 0)) != place:
                self._lanes[owner].lent.append((each, done))
        known = set(map(storage_address, read))
        made = set(map(storage_address, tensors_of(result))) - known
        self._owners |= dict.fromkeys(made, place)
        self._writers |= dict.fromkeys(made | known if has_effect else made, done)
        return result

    def _free_lane(self, clock: tuple[int, ...]) -> int:
        """The first whose steps all come before this one anyway, or the side lane that rested longest."""
        free = [at for at, each in enumerate(self._lanes) if _follows(clock, each.last)]
        return free[0] if free else min(range(1, len(self._lanes)), key=lambda at: self._lanes[at].turn)

    def _wait(self, lane: _Lane, steps: list[_Done]) -> tuple[int, ...]:
        for step in dict.fromkeys(steps):
            if not _follows(lane.last.clock, step):
                lane.stream.wait_event(step.event)
        clock = _latest([lane.last, *steps])
        lane.lent = [each for each in lane.lent if not _follows(clock, each[1])]
        return clock
