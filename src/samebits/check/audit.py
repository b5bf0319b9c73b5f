"""Holds peers against our reference, on each device, and lays the causes out as rows."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from importlib.util import find_spec
from typing import Any, NamedTuple

from samebits import reference
from samebits.check.calls import Call
from samebits.check.comparison import Difference, Settings, compare
from samebits.check.exercises import Exercise
from samebits.check.operators import OPERATORS
from samebits.check.peers import Peer, backward_of
from samebits.check.sides import Side

SETTINGS = Settings(repeats=5, shrink_seconds=2.0)
MAX_REFERENCE_BOXES = 10_000  # the reference takes minutes for ten times as many
_LAYOUTS = "given", "strided"


class Row(NamedTuple):
    peer: str
    operator: str
    exercise: str
    causes: dict[str, list[str]]  # for each device on which it ran
    devices_agree: bool | None  # None if it ran on only one
    differences: list[Difference]


def audited(exercise: Exercise, peers: Sequence[Peer], devices: Sequence[str]) -> list[Row]:
    call = _call(exercise)
    baseline = Side("the reference", getattr(reference, exercise.operator), alone=True, steady=True)
    if exercise.operator.endswith("nms") and len(exercise.inputs[0]) > MAX_REFERENCE_BOXES:
        baseline = replace(
            baseline, name="samebits' CPU code", function=OPERATORS[exercise.operator].function
        )
    sides = [
        Side(peer.name, peer.functions[exercise.operator], peer.tensors, device, layout, len(devices) == 1)
        for peer in peers
        for device in devices
        for layout in _LAYOUTS
        if exercise.operator in peer.functions and (device == "cpu" or not peer.no_gpu)
    ]
    observations, differences = compare([baseline, *sides], call, SETTINGS)
    rows = []
    for name in dict.fromkeys(side.name for side in sides):
        own = [each for each in differences if each.sides[0].name == name]
        results = {each.side.device: each.key for each in observations if each.side.name == name}
        causes = {
            device: sorted(
                {each.finding.cause for each in own if any(side.device == device for side in each.sides)}
            )
            for device in results
        }
        agree = len(set(results.values())) == 1 if len(results) > 1 else None
        rows.append(Row(name, exercise.operator, exercise.name, causes, agree, own))
    return rows


def own_peer(name: str, function: Callable[..., Any], ordinary: Exercise, devices: Sequence[str]) -> Peer:
    """A user's function. An ordinary call shows whether it takes NumPy arrays, tensors, and a GPU's."""

    def refusal(**way: Any) -> Exception | None:
        outcome = Side(name, function, **way).run(_call(ordinary))
        return outcome if isinstance(outcome, Exception) else None

    takes_tensors = find_spec("torch") is not None and refusal(tensors=True) is None
    tensors = takes_tensors and (ordinary.operator == "roi_align" or refusal() is not None)
    functions = {ordinary.operator: function}
    if tensors and ordinary.operator == "roi_align":
        functions["roi_align_backward"] = backward_of(function)
    error = next((refusal(device=device) for device in devices if device != "cpu"), None)
    no_gpu = None if error is None else f"it raises {type(error).__name__} for CUDA tensors"
    return Peer(name, "", functions, tensors, no_gpu)


def _call(exercise: Exercise) -> Call:
    return Call.of(exercise.inputs, exercise.options or {}, OPERATORS[exercise.operator])
