"""What `check_consistency` found, as text and as JSON."""

import json
import math
import os
import reprlib
import textwrap
from pathlib import Path
from typing import Any

import numpy as np

from samebits.check.arrays import Held, mapped
from samebits.check.calls import Call
from samebits.check.comparison import Comparison, Difference, Settings
from samebits.check.shrink import Shrunk
from samebits.check.trial import counted
from samebits.check.variants import Variant

FORMAT_VERSION = 1  # of every JSON that the checker and its commands write
_MAX_VALUES_SHOWN = 48


class Report:
    """What `check_consistency` or `check_model` found. `str` tells all of it, and it is true if `ok`.

    >>> report = check_consistency(abs, (-1.5,))
    >>> report.ok, report.causes, report.not_checked
    (True, set(), [])
    """

    def __init__(
        self,
        op: str | None,
        variants: list[Variant],
        dtypes: list[str],
        settings: Settings,
        comparisons: list[Comparison],
        not_checked: list[str],
        notes: list[str],
    ) -> None:
        self._op, self._variants, self._dtypes, self._settings = op, variants, dtypes, settings
        self._differences = [each for comparison in comparisons for each in comparison.differences]
        self._not_checked, self._notes = not_checked, notes

    @property
    def ok(self) -> bool:
        """Whether all that was asked for ran, and nothing differed."""
        return not self.causes and not self._not_checked

    @property
    def causes(self) -> set[str]:
        """The names of the causes found."""
        return {each.finding.cause for each in self._differences}

    @property
    def not_checked(self) -> list[str]:
        """A line on each thing that was asked for and could not run, such as an absent device."""
        return list(self._not_checked)

    def to_json(self) -> str:
        """Each finding's evidence and smallest input (`format_version` 1). NaN and infinity are text."""
        return as_json(
            {
                "ok": self.ok,
                "op": self._op,
                "causes": sorted(self.causes),
                "checked": list(map(str, self._variants)),
                "not_checked": self._not_checked,
                "notes": self._notes,
                "findings": list(map(as_data, self._differences)),
            }
        )

    def save(self, folder: str | os.PathLike[str]) -> list[Path]:
        """Write each finding's smallest input as .npz (`format_version` 1), and a script that reproduces it.

        Returns the scripts' paths. For a model it writes the JSON and an HTML page, and returns theirs.
        """
        from samebits.check.script import save

        return [save(each, self._settings, Path(folder)) for each in self._differences]

    def __setstate__(self, state: dict[str, Any]) -> None:
        """0.1.0 pickled `_variants` as `_sides`."""
        vars(self).update({"_variants" if name == "_sides" else name: value for name, value in state.items()})

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        return f"<Report: {self._headline()}>"

    def __str__(self) -> str:
        lines = [f"{self._headline()}.", *wrapped(self._scope(), "")]
        lines += [f"Not checked: {line}." for line in self._not_checked] + self._notes
        for each in self._differences:
            lines += ["", *as_lines(each, show_types=len(self._dtypes) > 1)]
        return "\n".join(lines)

    def _headline(self) -> str:
        if self.causes:
            return f"Not consistent: {', '.join(sorted(self.causes))}"
        return "Incomplete: something was not checked" if self._not_checked else "Consistent"

    def _scope(self) -> str:
        if not self._variants:
            return "Nothing ran."
        names, devices, layouts = (
            ", ".join(dict.fromkeys(getattr(variant, part) for variant in self._variants))
            for part in ("name", "device", "layout")
        )
        parts = [f"Ran {names} on {devices}"]
        if self._dtypes:
            parts.append(f"in {', '.join(self._dtypes)}")
        if layouts != "given":
            parts.append(f"laid out as {layouts}")
        parts.append(f"{counted(self._settings.repeats, 'time')} each")
        tolerance = self._settings.tolerance
        within = "by bytes" if tolerance is None else "within ulps={}, rtol={}, atol={}".format(*tolerance)
        return f"{'; '.join(parts)}; compared {within}."


def heading(difference: Difference) -> str:
    """A layout is named only where it matters."""
    plain = {variant.device for variant in difference.variants if variant.layout == "given"}
    variants = " and ".join(
        str(variant)
        for variant in difference.variants
        if variant.layout == "given" or variant.device not in plain
    )
    alone = difference.finding.cause in ("error", "nondeterministic")
    return variants if alone else f"{variants} against {difference.baseline}"


def as_lines(difference: Difference, show_types: bool = False) -> list[str]:
    finding, shrunk = difference.finding, difference.shrunk
    types = f" ({', '.join(sorted(difference.call.float_types))})" if show_types else ""
    lines = [f"{finding.cause}{types}: {heading(difference)}", *wrapped(finding.message, "  ")]
    if histogram := finding.evidence.get("ulps"):
        lines.append("  Values by units in the last place:")
        width, most = max(map(len, histogram)), max(histogram.values())
        lines += [
            f"    {span:>{width}} {'#' * math.ceil(30 * count / most)} {count:,}"
            for span, count in histogram.items()
        ]
    if shrunk is not None:
        lines.append(f"  {smallest_title(shrunk)}:")
        lines += [f"    {line}" for line in argument_lines(shrunk.call)]
    return lines


def smallest_title(shrunk: Shrunk) -> str:
    return "A minimal input" if shrunk.minimal else "The smallest input found in the time given"


def argument_lines(call: Call) -> list[str]:
    def shown(_: str, value: Any) -> Any:
        if not isinstance(value, Held):
            return value
        if value.values.size > _MAX_VALUES_SHOWN:
            return _Text(f"<{value.dtype} of shape {value.values.shape}>")
        rows = np.array2string(value.values, 10**6, separator=", ", formatter={"all": str})
        return _Text(f"{' '.join(rows.split())} ({value.dtype})")

    return [f"{name} = {mapped(shown, name, value)!r}" for name, value in call.arguments.items()]


def as_data(difference: Difference) -> dict[str, Any]:
    def described(_: str, value: Any) -> Any:
        if not isinstance(value, Held):
            return value
        values = value.values.tolist() if value.values.size <= _MAX_VALUES_SHOWN else None
        return {"dtype": value.dtype, "shape": value.values.shape, "values": values}

    data: dict[str, Any] = {
        "cause": difference.finding.cause,
        "baseline": str(difference.baseline),
        "sides": list(map(str, difference.variants)),
        "dtypes": sorted(difference.call.float_types),
        "message": difference.finding.message,
        "evidence": difference.finding.evidence,
        "smallest": None,
    }
    if shrunk := difference.shrunk:
        arguments = mapped(described, "", shrunk.call.arguments)
        data["smallest"] = {
            "minimal": shrunk.minimal,
            "message": shrunk.finding.message,
            "arguments": arguments,
        }
    return data


def as_json(data: dict[str, Any]) -> str:
    """Strict JSON, which has no NaN or infinity: those become text."""

    def plain(_: str, value: Any) -> Any:
        value = value.item() if isinstance(value, np.generic) else value
        return str(value) if isinstance(value, float) and not math.isfinite(value) else value

    versioned = mapped(plain, "", {"format_version": FORMAT_VERSION, **data})
    return json.dumps(versioned, indent=2, default=reprlib.repr, skipkeys=True)


class _Text(str):
    __repr__ = str.__str__


def wrapped(text: str, indent: str) -> list[str]:
    return textwrap.wrap(
        text,
        100,
        initial_indent=indent,
        subsequent_indent=indent,
        break_on_hyphens=False,
        break_long_words=False,
    )
