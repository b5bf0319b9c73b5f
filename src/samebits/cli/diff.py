"""`samebits diff`: why NMS keeps different boxes from two files of one network's output."""

from collections import Counter
from pathlib import Path

import numpy as np
import typer

from samebits.check.drift import Change, Output, changes
from samebits.check.report import as_json
from samebits.check.trial import counted
from samebits.cli.files import FileError, printable, reading, warn_of
from samebits.cli.nms import Settings, groups_of
from samebits.cli.npz import NpzDetections
from samebits.cli.verdicts import Status, status_of
from samebits.core import floats
from samebits.ops.nms.overlaps import pair_iou


def run_diff(paths: tuple[Path, Path], settings: Settings, in_json: bool) -> Status:
    files, outputs = [], []
    for path in paths:
        with reading(path):
            files.append(found := NpzDetections(path, settings.columns))
            warn_of(path, found.doubts)
            groups = groups_of(found, settings.class_agnostic)
            outputs.append(
                Output(found.boxes, found.scores, groups, settings.iou_threshold, settings.score_threshold)
            )
    _check_rows_match(paths, *files)
    a, b = outputs
    found_changes = changes(a, b) + _relabelled(np.intersect1d(a.kept, b.kept), *files)
    drift = _drift(a, b)
    status = status_of(bool(found_changes), [])
    if in_json:
        kept = {
            name: {"file": str(path), "kept": len(each.kept)}
            for name, path, each in zip("AB", paths, outputs, strict=True)
        }
        listed = [change._asdict() for change in found_changes]
        typer.echo(
            as_json(
                {"ok": status == Status.SAME, "rows": len(a.scores), **kept, **drift, "differences": listed}
            )
        )
        return status

    lines = [
        f"{name} is {path}: it keeps {len(each.kept):,} of {len(each.scores):,} boxes."
        for name, path, each in zip("AB", paths, outputs, strict=True)
    ]
    lines.append(
        "Scores differ by up to {score_gap:.3g}, and coordinates by up to {coordinate_gap:.3g}.".format(
            **drift
        )
    )
    if drift["rows_apart"]:
        lines.append(
            f"In {counted(int(drift['rows_apart']), 'row')}, the two boxes do not even overlap: "
            "are the rows in the same order?"
        )
    for change in found_changes:
        where = "in both" if change.kept_in == "both" else f"only in {change.kept_in}"
        lines.append(f"Row {change.row} is kept {where}: {change.message}.")
    causes = ", ".join(
        f"{count:,} {cause}" for cause, count in Counter(each.cause for each in found_changes).items()
    )
    order = "" if np.array_equal(a.kept, b.kept) else ", in another order"
    lines.append(
        f"{counted(len(found_changes), 'difference')}: {causes}."
        if causes
        else f"Both keep the same boxes{order}."
    )
    typer.echo("\n".join(map(printable, lines)))
    return status


def _check_rows_match(paths: tuple[Path, Path], a: NpzDetections, b: NpzDetections) -> None:
    both = f"{paths[0]} and {paths[1]} must have matching rows"
    if len(a.boxes) != len(b.boxes):
        raise FileError(
            f"{both}, but have {len(a.boxes):,} and {len(b.boxes):,}: save them before any filter"
        )
    for name in ("image", "labels"):
        one, other = a.columns[name], b.columns[name]
        if (one is None) != (other is None):
            raise FileError(f"{both}, but only {paths[one is None]} has {name!r}")
        if (
            one is not None
            and other is not None
            and (one.dtype.kind in "SU" or other.dtype.kind in "SU")
            and one.dtype.kind != other.dtype.kind
        ):
            raise FileError(f"{both}, but {name!r} is {one.dtype} in one and {other.dtype} in the other")
    for row in _unequal(a.columns["image"], b.columns["image"])[:1]:
        raise FileError(f"{both}, but row {row} is of another image in each")


def _unequal(one: np.ndarray | None, other: np.ndarray | None) -> list[int]:
    if one is None or other is None:
        return []
    return np.flatnonzero((one != other) & ((one == one) | (other == other))).tolist()  # NaN is a label too


def _relabelled(kept: np.ndarray, a: NpzDetections, b: NpzDetections) -> list[Change]:
    one, other = a.columns["labels"], b.columns["labels"]
    if one is None or other is None:
        return []
    return [
        Change(
            row,
            "both",
            "label-changed",
            f"its label is {one[row]!s} in A and {other[row]!s} in B",
            {"labels": {"A": one[row], "B": other[row]}},
        )
        for row in np.intersect1d(kept, _unequal(one, other)).astype(np.int64).tolist()
    ]


@np.errstate(all="ignore")
def _drift(a: Output, b: Output) -> dict[str, float]:
    boxes, rows = np.vstack([a.boxes, b.boxes]).astype(np.float64), np.arange(len(a.boxes))
    solid = (boxes[:, 2:] > boxes[:, :2]).all(1).reshape(2, -1).all(0)
    return {
        "score_gap": floats.largest_finite(a.scores.astype(np.float64) - b.scores),
        "coordinate_gap": floats.largest_finite(np.subtract(*np.split(boxes, 2))),
        "rows_apart": int((solid & (pair_iou(boxes, rows, rows + len(rows)) == 0)).sum()),
    }
