"""Holds peers against our reference, on each device, and lays the causes out as rows."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from importlib.util import find_spec
from typing import Any, NamedTuple

from samebits import reference
from samebits.check.calls import Call
from samebits.check.comparison import Difference, Settings, compare
from samebits.check.devices import gpu_names
from samebits.check.exercises import Exercise
from samebits.check.operators import OPERATORS
from samebits.check.peers import Peer, backward_of
from samebits.check.sides import Side

SETTINGS = Settings(repeats=5, shrink_seconds=2.0)
MAX_REFERENCE_BOXES = 10_000  # the reference takes minutes for ten times as many
AGREEMENT = {None: "", True: "yes", False: "no"}
_LAYOUTS = "given", "strided"


class Row(NamedTuple):
    peer: str
    operator: str
    exercise: str
    causes: dict[str, list[str]]  # for each device on which it ran
    devices_agree: bool | None  # None if it ran on only one
    differences: list[Difference]


class Audit(NamedTuple):
    rows: list[Row]
    devices: list[str]
    versions: dict[str, str]  # of the peers that ran
    not_checked: list[str]

    def notes(self) -> list[str]:
        ran = ", ".join(f"{name} {version}".strip() for name, version in self.versions.items())
        lines = [f"Ran {ran or 'nothing'}."]
        lines += [f"{device} is {name}." for device, name in gpu_names(self.devices).items()] or [
            "No GPU was checked."
        ]
        return lines + [f"Not checked: {line}." for line in self.not_checked]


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


def own_peer(
    name: str,
    function: Callable[..., Any],
    operator: str,
    exercises: Sequence[Exercise],
    devices: Sequence[str],
) -> Peer:
    """A user's function. Ordinary calls show which arrays it takes, and whether it has a gradient."""
    functions = {operator: function} | (
        {"roi_align_backward": backward_of(function)} if operator == "roi_align" else {}
    )

    def refusal(operator: str, **way: Any) -> Exception | None:
        ordinary = next(each for each in exercises if each.operator == operator)
        outcome = Side(name, functions[operator], **way).run(_call(ordinary))
        return outcome if isinstance(outcome, Exception) else None

    def takes_tensors(operator: str) -> bool:
        return find_spec("torch") is not None and refusal(operator, tensors=True) is None

    if len(functions) > 1 and not takes_tensors("roi_align_backward"):
        del functions["roi_align_backward"]
    tensors = len(functions) > 1 or (refusal(operator) is not None and takes_tensors(operator))
    error = next((refusal(operator, device=device) for device in devices if device != "cpu"), None)
    no_gpu = None if error is None else f"it raises {type(error).__name__} for CUDA tensors"
    return Peer(name, "", functions, tensors, no_gpu)


def _call(exercise: Exercise) -> Call:
    return Call.of(exercise.inputs, exercise.options or {}, OPERATORS[exercise.operator])
