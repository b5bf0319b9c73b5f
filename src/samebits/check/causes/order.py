"""Puts two variants' detections in one order, so that only what is left is explained as numbers."""

import math
from dataclasses import replace

import numpy as np

from samebits.check.matching import Rows, partners
from samebits.check.tables import Table, tables
from samebits.check.trial import Finding, Trial, alike, counted
from samebits.check.variants import Outputs
from samebits.core import floats
from samebits.core.arrays import FLOATS


def in_one_order(trial: Trial) -> tuple[Trial, list[Finding]]:
    """Within a tolerance, the order is no difference."""
    found, findings = reordered(trial.expected, trial.found)
    kept = [each for each in findings if trial.tolerance is None or each.evidence["replaced"]]
    return replace(trial, found=found), kept


def reordered(expected: Outputs, found: Outputs) -> tuple[Outputs, list[Finding]]:
    findings, found = [], dict(found)
    for table in {each.boxes: each for each in tables(found) + tables(expected)}.values():
        if not alike(*({name: each[name] for name in table.columns} for each in (expected, found))):
            continue
        a, b = table.rows(expected), table.rows(found)
        try:
            order = partners(a, b)
        except ValueError:
            continue
        lost = np.flatnonzero(order < 0)
        order[lost] = np.setdiff1d(np.arange(len(order)), order)  # both go image by image
        dtype = expected[table.scores or table.boxes].dtype
        replaced = lost[_tie_at_the_cut(a, lost, b.scores[order[lost]], dtype)]
        moved = np.flatnonzero(order != np.arange(len(order)))
        if len(moved) or len(replaced):
            for name in table.columns:
                rows = _as_rows(found[name].values, table, found)[order]
                rows[replaced] = _as_rows(expected[name].values, table, expected)[replaced]
                found[name] = replace(found[name], values=rows.reshape(found[name].values.shape))
            are_ties = _are_close(a.scores[moved], b.scores[moved], dtype).all()
            if len(replaced) == len(lost):  # else the rows after a wrong one only made way for it
                findings.append(_finding(table, a, moved, replaced, bool(are_ties)))
    return found, findings


def _as_rows(values: np.ndarray, table: Table, outputs: Outputs) -> np.ndarray:
    shape = table.shape(outputs)
    return values.reshape(math.prod(shape), *values.shape[len(shape) :])


def _are_close(one: np.ndarray, other: np.ndarray, dtype: str) -> np.ndarray:
    """Equal in half of their bits."""
    share = math.sqrt(floats.roundoff(dtype)) if dtype in FLOATS else 0
    return np.isclose(one.astype(np.float64), other.astype(np.float64), share, 0)


def _tie_at_the_cut(a: Rows, lost: np.ndarray, others: np.ndarray, dtype: str) -> np.ndarray:
    """Only in a ranked list, whose last scores tie with those that the other side kept instead."""
    is_ranked = ((a.scores[1:] <= a.scores[:-1]) | (a.images[1:] > a.images[:-1])).all()
    last = a.scores[a.images.searchsorted(a.images[lost], "right") - 1]
    differ = others != a.scores[lost]  # the same score under another box may be a wrong box
    return is_ranked & differ & _are_close(a.scores[lost], last, dtype) & _are_close(others, last, dtype)


def _finding(table: Table, a: Rows, moved: np.ndarray, replaced: np.ndarray, are_ties: bool) -> Finding:
    parts = []
    if len(moved):
        reason = ", among scores that tie or nearly tie" * are_ties
        parts.append(f"{counted(len(moved), 'detection is', 'detections are')} at another place{reason}")
    if len(replaced):
        parts.append(f"{counted(len(replaced), 'near tie')} at the end of the list went the other way")
    rows = [*replaced.tolist(), *moved.tolist()][:2]
    evidence = {"output": table.boxes, "moved": len(moved), "replaced": len(replaced)}
    return Finding(
        "tie-order" if are_ties else "order",
        f"In {table.boxes} and the arrays beside it, {', and '.join(parts)}.",
        evidence | {"rows": rows, "boxes": a.boxes[rows].tolist()},
    )
