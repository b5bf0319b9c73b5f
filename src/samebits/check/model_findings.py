"""How two results of a model differ: in their numbers, and in their detections."""

import math
from typing import Any, NamedTuple

import numpy as np

from samebits.check.arrays import Held
from samebits.check.causes.numbers import histogram
from samebits.check.matching import Rows, partners
from samebits.check.tables import Table, tables
from samebits.check.trial import differing
from samebits.check.variants import Outputs
from samebits.core import floats

KINDS = "came", "went", "relabelled", "moved", "rescored", "reordered"


class Culprit(NamedTuple):
    operation: str
    module: str | None
    source: str | None
    first_in: str  # "output" if its input was the same, else "input", or "shape" if that differs too
    evidence: dict[str, Any]


class DetectionChange(NamedTuple):
    kind: str  # the first of KINDS that holds
    where: str  # in the baseline's result, unless it came
    before: dict[str, Any] | None
    after: dict[str, Any] | None
    shift: float = 0.0  # of the coordinate that moved most
    score_gap: float = 0.0


class Change(NamedTuple):
    arrays: dict[str, dict[str, Any]]  # those that differ
    detections: int | None  # in the baseline's result, or None if there is no list of them
    turnover: list[DetectionChange]


class ModelDifference(NamedTuple):
    cause: str
    side: str
    baseline: str | None = None
    change: Change | None = None
    culprit: Culprit | None = None
    error: str | None = None


def differing_arrays(expected: Outputs, found: Outputs) -> dict[str, dict[str, Any]]:
    return {
        name: gap for name in expected | found if (gap := _array_gap(expected.get(name), found.get(name)))
    }


def between(expected: Outputs, found: Outputs) -> Change | None:
    if not (arrays := differing_arrays(expected, found)):
        return None
    found_tables = tables(found)
    both = [table for table in tables(expected) if table in found_tables]
    turnover = [change for table in both for change in _turnover(table, expected, found)]
    turnover.sort(key=lambda each: (KINDS.index(each.kind), -each.shift, -each.score_gap))
    return Change(arrays, sum(math.prod(table.shape(expected)) for table in both) if both else None, turnover)


def _array_gap(expected: Held | None, found: Held | None) -> dict[str, Any] | None:
    forms = [None if each is None else f"{each.dtype}{list(each.values.shape)}" for each in (expected, found)]
    if expected is None or found is None or forms[0] != forms[1]:
        return {"forms": forms}
    gap = gap_between(expected, found)
    return gap if gap["differing"] else None


@np.errstate(all="ignore")
def gap_between(expected: Held, found: Held) -> dict[str, Any]:
    """For arrays of one shape. All NaNs count as equal, since their bits are outside the promise."""
    found = found if found.dtype == expected.dtype else found.holding(found.values, expected.dtype)
    mask = differing(expected, found, None) & ~(
        (expected.values != expected.values) & (found.values != found.values)
    )
    gaps = np.abs(expected.values[mask].astype(np.float64) - found.values[mask])
    return {
        "differing": int(mask.sum()),
        "values": mask.size,
        "largest_gap": float(np.nan_to_num(gaps, nan=np.inf, posinf=np.inf).max(initial=0)),
        "largest_value": floats.largest_finite(expected.values.astype(np.float64)) if mask.any() else 0.0,
        "ulps": histogram(expected, found, mask) if expected.is_float else {},
    }


@np.errstate(all="ignore")
def _turnover(table: Table, expected: Outputs, found: Outputs) -> list[DetectionChange]:
    a, b = table.rows(expected), table.rows(found)
    in_b = partners(a, b)

    def where(row: int, outputs: Outputs) -> str:
        return f"{table.boxes}{list(map(int, np.unravel_index(row, table.shape(outputs))))}"

    came = np.setdiff1d(np.arange(len(b.boxes)), in_b).tolist()
    changes = [DetectionChange("came", where(row, found), None, _described(b, row)) for row in came]
    for row, other in enumerate(in_b.tolist()):
        before = _described(a, row)
        if other < 0:
            changes.append(DetectionChange("went", where(row, expected), before, None))
            continue
        shift, gap = (
            floats.largest_finite(np.subtract(one[row], two[other], dtype=np.float64).ravel())
            for one, two in ((a.boxes, b.boxes), (a.scores, b.scores))
        )
        holds = a.labels[row] != b.labels[other], shift, gap, where(row, expected) != where(other, found)
        if kind := next((kind for kind, is_so in zip(KINDS[2:], holds, strict=True) if is_so), None):
            changes.append(
                DetectionChange(kind, where(row, expected), before, _described(b, other), shift, gap)
            )
    return changes


def _described(rows: Rows, row: int) -> dict[str, Any]:
    return {
        "box": rows.boxes[row].tolist(),
        "score": rows.scores[row].item(),
        "label": rows.labels[row].item(),
    }
