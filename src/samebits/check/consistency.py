"""`check_consistency`: validates its arguments and lays out what to run."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from samebits.check.arrays import LAYOUTS, leaves
from samebits.check.calls import Call
from samebits.check.comparison import Comparison, Settings, compare
from samebits.check.devices import gpus, sorted_out
from samebits.check.operators import OPERATORS, Operator
from samebits.check.report import Report
from samebits.check.trial import Tolerance
from samebits.check.variants import Variant
from samebits.core import floats
from samebits.core.arrays import FLOATS, is_array, is_tensor, type_name
from samebits.core.options import flag, listed, real_number, whole_number

Implementation = Callable[..., Any]


def check_consistency(
    implementations: Implementation | Mapping[str, Implementation],
    inputs: Sequence[Any],
    *,
    op: str | None = None,
    options: Mapping[str, Any] | None = None,
    devices: Sequence[Any] | None = None,
    dtypes: Sequence[Any] | None = None,
    layouts: Sequence[str] = ("given",),
    repeats: int = 3,
    gradients: bool | None = None,
    tensors: bool | None = None,
    ulps: int | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    shrink_seconds: float = 5.0,
) -> Report:
    """Run functions on the same input in every chosen way, and name the cause of each difference.

    Results are compared by bytes, unless `ulps`, `rtol` or `atol` is given. Every run gets its own copy of
    the input, with the same strides. To test a cause, the functions are called again on changed and on
    smaller inputs.

    Args:
        implementations: one function, or a dict of named ones, of which the first is the baseline, on the
            first device and in the first layout. They return arrays or numbers, also in tuples, lists and
            dicts.
        inputs: a tuple of their positional arguments. Arrays are NumPy's or PyTorch's, also in lists.
        op: the name of the samebits operator whose arguments they take and whose job they do. Without it,
            ties and thresholds cannot be told from wrong results.
        options: their keyword arguments.
        devices: such as ["cpu", "cuda"]. An absent one is reported as not checked. By default the CPU, and
            for tensors also a GPU if there is one. On a GPU, the functions get tensors.
        dtypes: float types to cast all float arrays to, one after another. The baseline is also held against
            itself in the widest of them, where all but rounding and ties counts.
        layouts: of the arrays in memory: "given", "contiguous", "strided" (gaps along every axis),
            "transposed", "channels_last".
        repeats: how often each variant runs.
        gradients: whether to compare gradients by all float arrays, for a fixed upstream gradient. By
            default, by those that require one.
        tensors: whether the functions get tensors on the CPU. By default, if any input is one.
        ulps: floats may be this many units in the last place apart.
        rtol, atol: floats may be `atol` + `rtol` x the baseline's magnitude apart. Integers must be equal.
        shrink_seconds: the time for shrinking each failing input, by cutting out rows. 0 for none.

    >>> import samebits
    >>> def last_wins(boxes, scores, threshold):
    ...     return len(scores) - 1 - samebits.nms(boxes[::-1], scores[::-1], threshold)
    >>> inputs = samebits.testing.tied_scores()
    >>> check_consistency({"ours": samebits.nms, "theirs": last_wins}, inputs, op="nms").causes
    {'tie-order'}
    """
    functions = _named(implementations)
    if not isinstance(inputs, (tuple, list)):
        raise TypeError(f"inputs must be a tuple of positional arguments, got {type(inputs).__name__}")
    if not isinstance(options, (Mapping, type(None))):
        raise TypeError(f"options must be a dict of keyword arguments, got {type(options).__name__}")
    if op is not None:
        functions, options = _unwrapped(functions, options or {})
    operator, notes = _operator(op, inputs, options or {})
    call = Call.of(inputs, options or {}, operator)
    settings = _settings(repeats, ulps, rtol, atol, shrink_seconds)
    types = [_float_type(each) for each in listed("dtypes", dtypes)] if dtypes is not None else []
    for layout in (layouts := listed("layouts", layouts)):
        if layout not in LAYOUTS:
            raise ValueError(f"a layout must be one of {', '.join(LAYOUTS)}, got {layout!r}")

    given = [leaf for leaf in leaves("", (list(inputs), dict(options or {}))).values() if is_tensor(leaf)]
    if gradients is not None:
        wanted = flag("gradients", gradients)
        call = call.changed(lambda _, held: replace(held, tracked=wanted and held.is_float))
    tracked = any(held.tracked for held in call.arrays.values())
    needs_tensors = tracked or "bfloat16" in (types or call.float_types)
    tensors = bool(given) or needs_tensors if tensors is None else flag("tensors", tensors)
    if needs_tensors and not tensors:
        raise ValueError("tensors must not be False with gradients or bfloat16, since NumPy has neither")
    if devices is None:
        devices = (
            ["cpu", *([str(each.device) for each in given if each.is_cuda] + gpus())[:1]]
            if tensors
            else ["cpu"]
        )
    present, not_checked = sorted_out(listed("devices", devices))

    ways = itertools.product(functions, present, layouts)
    variants = [
        Variant(name, functions[name], tensors, device, layout, len(present) == 1)
        for name, device, layout in ways
    ]
    widest = max(types, key=floats.precision, default=None)
    calls = {dtype: call.cast(dtype) for dtype in types} or {None: call}  # type: ignore[dict-item]
    comparisons = [
        compare(variants, each, settings, None if dtype == widest else widest)
        for dtype, each in calls.items()
        if variants
    ]
    if types and not call.float_types:
        not_checked.append("dtypes: no input is an array of floats")
    if gradients and comparisons and not any(map(_has_gradient, comparisons)):
        not_checked.append("gradients: none reached any input")
    return Report(op, variants, list(dict.fromkeys(types)), settings, comparisons, not_checked, notes)


def _named(implementations: Any) -> dict[str, Implementation]:
    if callable(implementations):
        return {getattr(implementations, "__name__", type(implementations).__name__): implementations}
    if not isinstance(implementations, Mapping):
        raise TypeError(
            f"implementations must be a function or a dict of them, got {type(implementations).__name__}"
        )
    if not implementations:
        raise ValueError("implementations must not be empty")
    for name, function in implementations.items():
        if not isinstance(name, str) or not callable(function):
            raise TypeError(
                f"implementations must map names to functions, got {name!r}: {type(function).__name__}"
            )
    return dict(implementations)


def _unwrapped(
    functions: dict[str, Implementation], options: Mapping[str, Any]
) -> tuple[dict[str, Implementation], Mapping[str, Any]]:
    """Keywords that `functools.partial` gives to every function become options, for the checker to see."""
    partials = {name: each for name, each in functions.items() if type(each) is partial and not each.args}
    if len(partials) < len(functions):
        return functions, options
    first, *others = (each.keywords for each in partials.values())
    if any(
        each.keys() != first.keys() or not all(_same(each[key], first[key]) for key in first)
        for each in others
    ):
        return functions, options
    return {name: each.func for name, each in partials.items()}, {**first, **options}


def _same(one: Any, other: Any) -> bool:
    return one is other or (not any(map(is_array, leaves("", (one, other)).values())) and one == other)


def _operator(
    op: Any, inputs: Sequence[Any], options: Mapping[str, Any]
) -> tuple[Operator | None, list[str]]:
    """Also, a note if its rules cannot be applied."""
    if op is None:
        return None, []
    if not isinstance(op, str) or op not in OPERATORS:
        raise ValueError(f"op must be one of {', '.join(OPERATORS)}, got {op!r}")
    try:
        OPERATORS[op].signature.bind(*inputs, **options)
    except TypeError as error:
        problem = f"inputs and options must be the arguments of samebits.{op}: {error}"
        if op.endswith("nms"):  # indices mean nothing as plain numbers
            raise TypeError(f"with op={op!r}, {problem}") from None
        return None, [f"Compared as plain numbers. For the rules of {op}, {problem}."]
    return OPERATORS[op], []


def _float_type(dtype: Any) -> str:
    name = type_name(dtype)
    if name not in FLOATS:
        try:
            name = np.dtype(dtype).name
        except TypeError:
            name = repr(dtype)
    if name not in FLOATS or dtype is None:
        raise ValueError(f"dtypes must be float16, bfloat16, float32 or float64, got {dtype!r}")
    return name


def _settings(repeats: Any, ulps: Any, rtol: Any, atol: Any, shrink_seconds: Any) -> Settings:
    if whole_number("repeats", repeats) == 0:
        raise ValueError("repeats must be 1 or more, got 0")
    tolerance = None
    if any(each is not None for each in (ulps, rtol, atol)):
        tolerance = Tolerance(
            whole_number("ulps", ulps or 0), _amount("rtol", rtol or 0), _amount("atol", atol or 0)
        )
    return Settings(tolerance, int(repeats), _amount("shrink_seconds", shrink_seconds))


def _amount(name: str, value: Any) -> float:
    if real_number(name, value) < 0:
        raise ValueError(f"{name} must be 0 or more, got {value}")
    return float(value)


def _has_gradient(comparison: Comparison) -> bool:
    outcomes = [each.outcome for each in comparison.observations if isinstance(each.outcome, dict)]
    return any(
        held.values.any() for each in outcomes for name, held in each.items() if not name.startswith("result")
    )
