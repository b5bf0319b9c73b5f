"""Runs every variant on one call, and holds each against itself and against the baseline."""

import hashlib
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from samebits.check.calls import Call
from samebits.check.causes import EXCUSES, explain, raised
from samebits.check.shrink import Shrunk, shrink
from samebits.check.trial import Finding, Tolerance, Trial, agree, all_agree
from samebits.check.variants import Outcome, Variant

_RARE_REPEATS = 8  # a race shows less often on a small input


class Settings(NamedTuple):
    tolerance: Tolerance | None = None
    repeats: int = 3
    shrink_seconds: float = 5.0  # for each difference


@dataclass
class Difference:
    finding: Finding
    baseline: Variant
    variants: list[Variant]  # all those of one implementation that gave this same result
    call: Call
    shrunk: Shrunk | None = None

    def __setstate__(self, state: dict[str, Any]) -> None:
        """0.1.0 pickled `variants` as `sides`."""
        vars(self).update({"variants" if name == "sides" else name: value for name, value in state.items()})


class Observation(NamedTuple):
    variant: Variant
    outcome: Outcome  # of the first run
    variation: Finding | None = None
    varying: frozenset[str] = frozenset()  # outputs

    @property
    def key(self) -> Hashable:
        """Equal for results that need only one explanation."""
        if isinstance(self.outcome, Exception):
            return repr(self.outcome)
        if self.variation is not None:
            return self.variant.device
        parts = [(name, held.dtype, held.values) for name, held in self.outcome.items()]
        return tuple(
            (name, dtype, array.shape, hashlib.sha256(array.data).digest()) for name, dtype, array in parts
        )

    def covers(self, finding: Finding) -> bool:
        """What a variant's variation already shows is not said again, but it hides nothing worse."""
        if self.variation is None or finding.cause not in {*EXCUSES, self.variation.evidence["nature"]}:
            return False
        return (
            finding.evidence["output"] in self.varying if "output" in finding.evidence else bool(self.varying)
        )


class Comparison(NamedTuple):
    observations: list[Observation]
    differences: list[Difference]


def compare(
    variants: Sequence[Variant], call: Call, settings: Settings, widest: str | None = None
) -> Comparison:
    """The first variant that does not raise is the baseline. It also runs on the same values in `widest`."""
    observations = [_observe(variant, call, settings) for variant in variants]
    base = next((each for each in observations if not isinstance(each.outcome, Exception)), observations[0])
    known: dict[Hashable, list[Difference]] = {}
    for each in observations:
        key = each.variant.name, each.key
        if key in known:
            for difference in known[key]:
                difference.variants.append(each.variant)
            continue
        findings = _own_faults(each) + (_between(base, each, call, settings) if each is not base else [])
        known[key] = [Difference(finding, base.variant, [each.variant], call) for finding in findings]
    differences = [difference for found in known.values() for difference in found]
    if widest is not None:
        widened = _observe(replace(base.variant, widened_to=widest), call, settings._replace(repeats=1))
        differences += [
            Difference(each, widened.variant, [base.variant], call)
            for each in _between(widened, base, call, settings)
        ]
    if settings.shrink_seconds and not isinstance(base.outcome, Exception):
        for difference in differences:
            test = _recurrence(difference, settings)
            difference.shrunk = shrink(call, difference.finding, test, settings.shrink_seconds)
    return Comparison(observations, differences)


def _observe(variant: Variant, call: Call, settings: Settings) -> Observation:
    first = variant.run(call)
    for number in range(2, 2 if variant.steady else settings.repeats + 1):
        later = variant.run(call)
        runs = f"{variant} differs from itself, in runs 1 and {number} on the same input."
        if isinstance(first, Exception) or isinstance(later, Exception):
            errors = [each for each in (first, later) if isinstance(each, Exception)]
            if len(errors) == 2:
                continue
            nature = raised(replace(variant, title="One run"), errors[0])
            outcome, varying = later if first is errors[0] else first, frozenset[str]()
        elif all_agree(first, later, settings.tolerance):
            continue
        else:
            named = replace(variant, title="run 1"), replace(variant, title=f"run {number}")
            natures = explain(Trial(*named, call, settings.tolerance, first, later))
            if not natures:
                continue
            nature, outcome = min(natures, key=lambda each: each.cause in EXCUSES), first
            names = first | later
            varying = frozenset(name for name in names if not agree(first.get(name), later.get(name), None))
        evidence = nature.evidence | {"nature": nature.cause}
        return Observation(
            variant, outcome, Finding("nondeterministic", f"{runs} {nature.message}", evidence), varying
        )
    return Observation(variant, first)


def _own_faults(observation: Observation) -> list[Finding]:
    if isinstance(observation.outcome, Exception):
        return [raised(observation.variant, observation.outcome)]
    return [observation.variation] if observation.variation else []


def _between(base: Observation, other: Observation, call: Call, settings: Settings) -> list[Finding]:
    if isinstance(base.outcome, Exception) or isinstance(other.outcome, Exception):
        return []
    findings = explain(
        Trial(base.variant, other.variant, call, settings.tolerance, base.outcome, other.outcome)
    )
    if base.variant.widened_to:  # a narrower type has every right to round more
        findings = [each for each in findings if each.cause not in {*EXCUSES, "dtype"}]
    return [each for each in findings if not base.covers(each) and not other.covers(each)]


def _recurrence(difference: Difference, settings: Settings) -> Callable[[Call], Finding | None]:
    """A test of whether another input shows the same difference."""
    wanted, baseline, variant = difference.finding, difference.baseline, difference.variants[0]
    once, often = (
        settings._replace(repeats=1),
        settings._replace(repeats=max(settings.repeats, _RARE_REPEATS)),
    )

    def test(call: Call) -> Finding | None:
        if wanted.cause == "nondeterministic":  # twice over, so that what is left fails reliably
            findings = _own_faults(_observe(variant, call, settings)) and _own_faults(
                _observe(variant, call, often)
            )
        elif isinstance((base := _observe(baseline, call, once)).outcome, Exception):
            return None
        else:
            other = _observe(variant, call, once)
            findings = _own_faults(other) + _between(base, other, call, settings)
        return next((each for each in findings if _kind(each) == _kind(wanted)), None)

    return test


def _kind(finding: Finding) -> tuple[object, ...]:
    return finding.cause, *(finding.evidence.get(key) for key in ("output", "exception", "invalid"))
