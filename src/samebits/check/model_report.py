"""What `check_model` found, as text, as JSON and as a page."""

import hashlib
import os
from collections import Counter
from html import escape
from pathlib import Path
from typing import Any

from samebits.check import page
from samebits.check.model_findings import Change, Culprit, DetectionChange, ModelDifference
from samebits.check.report import Report, as_json, wrapped
from samebits.check.trial import counted

_MAX_LISTED = {"text": 5, "page": 30}


class ModelReport(Report):
    def __init__(
        self,
        is_reproducible: bool,
        checked: list[str],
        differences: list[ModelDifference],
        not_checked: list[str],
        notes: list[str],
    ) -> None:
        self._is_reproducible, self._checked, self._found = is_reproducible, checked, differences
        self._not_checked, self._notes = not_checked, notes

    @property
    def causes(self) -> set[str]:
        return {each.cause for each in self._found}

    def to_json(self) -> str:
        return as_json(
            {
                "ok": self.ok,
                "reproducible": self._is_reproducible,
                "causes": sorted(self.causes),
                "checked": self._checked,
                "not_checked": self._not_checked,
                "notes": self._notes,
                "findings": list(map(_as_data, self._found)),
            }
        )

    def save(self, folder: str | os.PathLike[str]) -> list[Path]:
        data = self.to_json()
        stem = Path(folder) / f"model-{hashlib.sha256(data.encode()).hexdigest()[:8]}"
        stem.parent.mkdir(parents=True, exist_ok=True)
        stem.with_suffix(".html").write_bytes(self.page())
        stem.with_suffix(".json").write_text(data)
        return [stem.with_suffix(".html"), stem.with_suffix(".json")]

    def page(self) -> bytes:
        lead = [f"<p><b>{escape(self._headline())}.</b></p>"]
        lead += [f'<p class="soft">{escape(line)}</p>' for line in self._preface()]
        return page.document("samebits check-model", [*lead, *map(_card, self._found)])

    def __str__(self) -> str:
        lines = [f"{self._headline()}.", *(line for each in self._preface() for line in wrapped(each, ""))]
        for each in self._found:
            lines += ["", f"{each.cause}: {_heading(each)}"]
            lines += [line for sentence in _sentences(each) for line in wrapped(sentence, "  ")]
            lines += [f"    {line}" for line in _listed(each, _MAX_LISTED["text"])]
        return "\n".join(lines)

    def _preface(self) -> list[str]:
        mode = "inside" if self._is_reproducible else "without"
        scope = f"Ran {mode} reproducible(), and compared by bytes: {'; '.join(self._checked)}."
        missing = [f"Not checked: {line}." for line in self._not_checked]
        return [scope if self._checked else "Nothing ran to its end.", *missing, *self._notes]


def _heading(difference: ModelDifference) -> str:
    return difference.side + (f" against {difference.baseline}" if difference.baseline else "")


def _sentences(difference: ModelDifference) -> list[str]:
    if difference.change is None:
        return [f"It raised {difference.error}"]
    return [_blame(difference.culprit), _effect(difference.change)]


def _blame(culprit: Culprit | None) -> str:
    if culprit is None:
        return "No operation was seen to differ. The cause may be rare, or lie in code that is not PyTorch's."
    place = "".join(
        f" {word} {part}" for word, part in (("in", culprit.module), ("at", culprit.source)) if part
    )
    if culprit.first_in == "output":
        lead = f"First to differ, on the same input: {culprit.operation}{place}."
        return f"{lead} {_amount(culprit.evidence)}" if culprit.evidence else lead
    if culprit.first_in == "shape":
        one, other = culprit.evidence["shapes"]
        return (
            f"{culprit.operation}{place} is the first to get another input, of shape {one} against {other}. "
            "A model's own padding of unequal images does that."
        )
    return (
        f"{culprit.operation}{place} is the first to get another input, and no operation made it. "
        "Look at what the model keeps between calls, or computes outside PyTorch."
    )


def _amount(gap: dict[str, Any]) -> str:
    if "shapes" in gap or "forms" in gap:
        return "It is {} against {}.".format(
            *(each or "absent" for each in gap.get("shapes") or gap["forms"])
        )
    verb = "differs" if gap["differing"] == 1 else "differ"
    count = f"{gap['differing']:,} of {counted(gap['values'], 'value')} {verb}"
    if not gap["largest_gap"]:
        return f"{count}, only in the sign of a zero."
    return f"{count}, by up to {gap['largest_gap']:.3g}, where the largest is {gap['largest_value']:.3g}."


def _effect(change: Change) -> str:
    if not change.turnover:
        name, gap = next(iter(change.arrays.items()))
        same = "" if change.detections is None else "Boxes, scores and labels are the same. "
        arrays = counted(len(change.arrays), "array differs", "arrays differ")
        return f"{same}{arrays}, first {name}. {_amount(gap)}"
    kinds = Counter(each.kind for each in change.turnover)
    text = ", ".join(f"{count:,} {kind}" for kind, count in kinds.items())
    shift, gap = (max(getattr(each, name) for each in change.turnover) for name in ("shift", "score_gap"))
    bounds = f" Coordinates moved by up to {shift:.3g}, and scores by up to {gap:.3g}." * bool(shift or gap)
    return f"Of {counted(change.detections or 0, 'detection')}: {text}.{bounds}"


def _listed(difference: ModelDifference, most: int) -> list[str]:
    """Each kind gets a turn, so that many of one do not hide another."""
    turnover = difference.change.turnover if difference.change else []
    turns, seen = [], Counter[str]()
    for each in turnover:
        turns.append(seen[each.kind])
        seen[each.kind] += 1
    chosen = sorted(sorted(range(len(turnover)), key=turns.__getitem__)[:most])
    rest = [f"and {len(turnover) - most:,} more, which the JSON lists"] * (len(turnover) > most)
    return [_line(turnover[place]) for place in chosen] + rest


def _line(change: DetectionChange) -> str:
    shown = change.before or change.after or {}
    box = ", ".join(f"{value:.5g}" for value in shown["box"])
    text = f"{change.kind}: {change.where}, label {shown['label']:g}, score {shown['score']:.4g}, at ({box})"
    if change.kind == "relabelled" and change.after:
        return f"{text}, to {change.after['label']:g}"
    return f"{text}, by {change.shift or change.score_gap:.3g}" if change.shift or change.score_gap else text


def _as_data(difference: ModelDifference) -> dict[str, Any]:
    change, culprit = difference.change, difference.culprit
    return {
        "cause": difference.cause,
        "baseline": difference.baseline,
        "sides": [difference.side],
        "message": " ".join(_sentences(difference)),
        "first": culprit and culprit._asdict(),
        "arrays": change and change.arrays,
        "detections": change and change.detections,
        "changes": change and [each._asdict() for each in change.turnover],
    }


def _card(difference: ModelDifference) -> str:
    text = [f'<h3><span class="bad">{difference.cause}</span> {escape(_heading(difference))}</h3>']
    text += [f"<p>{escape(sentence)}</p>" for sentence in _sentences(difference)]
    figures = []
    if difference.culprit and (ulps := difference.culprit.evidence.get("ulps")):
        figures.append(page.histogram(ulps))
    if difference.change and (turnover := difference.change.turnover):
        lines = escape("\n".join(_listed(difference, _MAX_LISTED["page"])))
        text.append(f"<details open><summary>The detections</summary><pre>{lines}</pre></details>")
        sides = {"Before": turnover[0].before, "After": turnover[0].after}
        if turnover[0].kind == "came":  # beside one that went, which it may have replaced
            sides = {
                "Went": next((each.before for each in turnover if each.kind == "went"), None),
                "Came": sides["After"],
            }
        figures.append(page.boxes({name: each["box"] for name, each in sides.items() if each}))
    return f"<section><div>{''.join(text)}</div>{''.join(figures)}</section>"
