"""Calls that between them compile the kernels of ordinary use."""

import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

from samebits.check.calls import Call
from samebits.check.cases import CASES
from samebits.check.exercises import Exercise, built_in
from samebits.check.inputs import Generator
from samebits.check.operators import OPERATORS
from samebits.ops.reduce import OPERATIONS

_FLOATS = "float16", "float32", "float64"


class Warming(NamedTuple):
    operator: str
    function: Callable[..., Any]
    call: Call


def warming_calls() -> list[Warming]:
    """The fingerprints' cases reach the paths for large and odd input, and the audit's the defaults."""
    calls = [
        Warming(case.operator, case.function, Call.of(case.arrays(), case.options, None)) for case in CASES
    ]
    for each in (*built_in(), *_rarely_reached()):
        call = Call.of(each.inputs, each.options or {}, None)
        typed = [call.cast(dtype) for dtype in _FLOATS] if call.float_types else [call]
        calls += [Warming(each.operator, OPERATORS[each.operator].function, one) for one in typed]
    return sorted(calls, key=lambda each: each.operator)


def _rarely_reached() -> list[Exercise]:
    draw = Generator(1)
    detections = draw.detections(600), draw.scores(600), 0.5
    matrices = draw.numbers("f4", 300, 400), draw.numbers("u1", 300, 400)
    return [
        Exercise("nms", "a few of many", detections, {"max_output": 1}),
        *(Exercise("reduce", "each kind", each) for each in itertools.product(matrices, (0, 1), OPERATIONS)),
    ]
