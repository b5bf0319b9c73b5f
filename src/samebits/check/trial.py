"""Two variants' results for one call, and what is found in them."""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from samebits.check.arrays import Held
from samebits.check.calls import Call
from samebits.check.variants import Outputs, Variant
from samebits.core import floats


class Tolerance(NamedTuple):
    """Floats pass if they are within `ulps`, or within `atol` + `rtol` x the baseline's magnitude."""

    ulps: int = 0
    rtol: float = 0.0
    atol: float = 0.0


class Finding(NamedTuple):
    cause: str
    message: str
    evidence: dict[str, Any]  # plain numbers, lists and text. "rows" are those of the input that matter most


@dataclass(frozen=True, eq=False)
class Trial:
    baseline: Variant
    other: Variant
    call: Call
    tolerance: Tolerance | None  # None compares bytes
    expected: Outputs = field(default_factory=dict)
    found: Outputs = field(default_factory=dict)

    def rerun(self, call: Call) -> "Trial | None":
        """The same variants on other arguments, unless their results can no longer be laid side by side."""
        expected, found = self.baseline.run(call), self.other.run(call)
        if isinstance(expected, Exception) or isinstance(found, Exception) or not alike(expected, found):
            return None
        return replace(self, call=call, expected=expected, found=found)

    def pair(self, name: str) -> tuple[Held, Held]:
        """An output of both in one type: the narrower of two float types, else one that holds both."""
        both = self.expected[name], self.found[name]
        if both[0].dtype == both[1].dtype:
            return both
        float_types = [held.dtype for held in both if held.is_float]
        if len(float_types) == 2:
            common = min(float_types, key=floats.precision)
        else:
            common = np.result_type(*(held.values for held in both)).name
        return both[0].holding(both[0].values, common), both[1].holding(both[1].values, common)

    def differing(self, name: str) -> np.ndarray:
        return differing(*self.pair(name), self.tolerance)


def alike(first: Outputs, second: Outputs) -> bool:
    return list(first) == list(second) and all(
        first[name].values.shape == second[name].values.shape for name in first
    )


def agree(first: Held | None, second: Held | None, tolerance: Tolerance | None) -> bool:
    if first is None or second is None:
        return first is second
    same_form = (first.dtype, first.values.shape) == (second.dtype, second.values.shape)
    return same_form and not differing(first, second, tolerance).any()


def all_agree(first: Outputs, second: Outputs, tolerance: Tolerance | None) -> bool:
    return all(agree(first.get(name), second.get(name), tolerance) for name in first | second)


@np.errstate(all="ignore")
def differing(expected: Held, found: Held, tolerance: Tolerance | None) -> np.ndarray:
    """For arrays of one shape and type. No tolerance applies to integers, which are indices and counts."""
    one, other = expected.values, found.values
    differs = np.asarray(one.view(f"u{one.itemsize}") != other.view(f"u{one.itemsize}"))
    if tolerance is None or not expected.is_float:
        return differs
    widened = one.astype(np.float64)
    near = np.abs(other - widened) <= tolerance.atol + tolerance.rtol * np.abs(widened)
    near |= floats.ulps_between(one, other, expected.dtype) <= tolerance.ulps
    near &= np.isfinite(one) & np.isfinite(other)
    return np.asarray(differs & ~near & ~(np.isnan(one) & np.isnan(other)))


def counted(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"
