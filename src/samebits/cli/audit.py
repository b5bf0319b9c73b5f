"""`samebits audit`: other implementations against our reference, with the cause of each difference."""

import contextlib
import os
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
import typer

import samebits
from samebits.check import peers
from samebits.check.audit import Row, audited, own_peer
from samebits.check.exercises import Exercise, built_in
from samebits.check.operators import OPERATORS
from samebits.check.page import page
from samebits.check.report import as_data, as_json, as_lines
from samebits.check.trial import counted
from samebits.cli.files import FileError, reading, replacing
from samebits.cli.nms import groups_of
from samebits.cli.npz import NpzDetections
from samebits.cli.verdicts import Status, chosen_devices, device_names, status_of, table, with_progress


class Request(NamedTuple):
    peers: list[str]
    operators: list[str]
    devices: list[str] | None
    files: list[Path]
    iou_threshold: float


def run_audit(request: Request, html: Path | None, in_json: bool, verbose: bool) -> Status:
    if html is not None and html.suffix.lower() not in (".html", ".htm"):
        raise FileError(f"{html}: the name must end in .html")
    if html is not None and not html.parent.is_dir():
        raise FileError(f"cannot write {html}: there is no folder {html.parent}")
    devices, not_checked = chosen_devices(request.devices)
    exercises = built_in() + [
        each for path in request.files for each in _from_file(path, request.iou_threshold)
    ]
    exercises.sort(key=lambda each: list(OPERATORS).index(each.operator))
    with contextlib.redirect_stdout(sys.stderr):  # what a peer prints is no part of the report
        chosen, skipped = _peers(request, exercises, devices)
        covered = {name for peer in chosen for name in peer.functions if devices}
        exercises = [
            each for each in exercises if each.operator in covered and _is_wanted(each.operator, request)
        ]
        work = with_progress(exercises, lambda each: f"{each.operator}, {each.name}")
        rows = [row for exercise in work for row in audited(exercise, chosen, devices)]
    rows.sort(key=lambda row: [peer.name for peer in chosen].index(row.peer))

    gpu_wanted = any(device != "cpu" for device in request.devices or () if device in devices)
    not_checked += skipped * bool(request.peers)
    not_checked += [
        f"{peer.name} on a GPU: {peer.no_gpu}"
        for peer in chosen
        if peer.no_gpu and gpu_wanted and request.peers
    ]
    idle = [peer.name for peer in chosen if not any(row.peer == peer.name for row in rows)]
    not_checked += [f"{name}: none of the chosen operators ran" for name in idle if request.peers and devices]
    versions, names = {peer.name: peer.version for peer in chosen}, device_names(devices)
    ran = [f"{name} {version}".strip() for name, version in versions.items() if name not in idle]
    notes = [f"Ran {', '.join(ran) or 'nothing'}."]
    notes += [f"{device} is {name}." for device, name in names.items()]
    notes += ["No GPU is in use here, so none was checked."] * (not request.devices and not names)
    notes += [f"Not checked: {line}." for line in dict.fromkeys(not_checked + skipped)]

    status = status_of(any(row.differences for row in rows), not_checked)
    if in_json:
        facts = {
            "peers": versions,
            "devices": devices,
            "gpus": names,
            "not_checked": list(dict.fromkeys(not_checked + skipped)),
        }
        typer.echo(as_json({"ok": status == Status.SAME, **facts, "rows": list(map(_row_data, rows))}))
    else:
        typer.echo("\n".join([*(_evidence(rows) if verbose else []), *_summary(rows, devices), *notes]))
        if status == Status.DIFFERENT and not verbose and html is None:
            typer.echo("--verbose and --html give the evidence.")
    if html is not None:
        with replacing(html) as stream:
            stream.write(page(rows, devices, notes).encode(errors="xmlcharrefreplace"))
        typer.echo(f"Wrote {html}", err=True)
    return status


def _is_wanted(operator: str, request: Request) -> bool:
    return not request.operators or bool(
        {operator, operator.removesuffix("_backward")} & {*request.operators}
    )


def _from_file(path: Path, iou_threshold: float) -> list[Exercise]:
    with reading(path):
        found = NpzDetections(path)
        samebits.nms(found.boxes, found.scores, iou_threshold, max_output=0)  # refuses what is no input
    groups = np.unique(groups_of(found, class_agnostic=False), return_inverse=True)[1]
    return [
        Exercise("nms", path.name, (found.boxes, found.scores, iou_threshold)),
        Exercise("batched_nms", path.name, (found.boxes, found.scores, groups, iou_threshold)),
    ]


def _peers(
    request: Request, exercises: list[Exercise], devices: list[str]
) -> tuple[list[peers.Peer], list[str]]:
    """Also, a line on each that is not installed."""
    chosen, skipped = [], []
    for name in dict.fromkeys(request.peers or peers.KNOWN):
        if ":" in name:
            chosen.append(_own(name, request.operators, exercises, devices))
        elif name.lower() not in peers.KNOWN:
            raise typer.BadParameter(
                f"a peer must be {', '.join(peers.KNOWN)} or module:function, got {name!r}"
            )
        elif missing := peers.missing_modules(name.lower()):
            skipped.append(f"{name}: there is no module {' or '.join(missing)}")
        else:
            try:
                chosen.append(peers.known_peer(name.lower()))
            except Exception as error:  # a broken install is no difference, and must not hide the other peers
                skipped.append(f"{name}: importing it raised {type(error).__name__}: {error}")
    return chosen, skipped


def _own(name: str, operators: list[str], exercises: list[Exercise], devices: list[str]) -> peers.Peer:
    if os.getcwd() not in sys.path:
        sys.path.insert(0, os.getcwd())  # as `python -m` does
    try:
        function = peers.own_function(name)
    except ValueError as error:
        raise typer.BadParameter(str(error)) from None
    if len(operators) > 1:
        raise typer.BadParameter(f"{name} can be only one operator, got {len(operators)}", param_hint="--op")
    by_name = (
        each for each in sorted(OPERATORS, key=len, reverse=True) if each in name.partition(":")[2].lower()
    )
    operator = operators[0] if operators else next(by_name, "nms")
    return own_peer(name, function, next(each for each in exercises if each.operator == operator), devices)


def _summary(rows: list[Row], devices: list[str]) -> list[str]:
    several = len(devices) > 1
    lines = [["peer", "operator", "input", *devices] + ["devices agree"] * several]
    for peer in dict.fromkeys(row.peer for row in rows):
        own = [row for row in rows if row.peer == peer]
        shown = [row for row in own if row.differences]
        if same := [row for row in own if not row.differences]:
            rest = counted(len(same), "other input") if shown else f"all {counted(len(same), 'input')}"
            operators = {row.operator for row in same}
            shown.append(
                same[0]._replace(
                    exercise=rest,
                    operator=counted(len(operators), "operator") if len(operators) > 1 else same[0].operator,
                )
            )
        for row in shown:
            cells = [
                ", ".join(row.causes[each]) or "same" if each in row.causes else "not checked"
                for each in devices
            ]
            agree = {None: "", True: "yes", False: "no"}[row.devices_agree]
            lines.append([peer, row.operator, row.exercise, *cells] + [agree] * several)
    return [table(lines), ""] * bool(rows)


def _evidence(rows: list[Row]) -> list[str]:
    return [
        line
        for row in rows
        for each in row.differences
        for line in (f"{row.operator}, {row.exercise}", *as_lines(each), "")
    ]


def _row_data(row: Row) -> dict[str, object]:
    return {
        "peer": row.peer,
        "op": row.operator,
        "input": row.exercise,
        "causes": row.causes,
        "devices_agree": row.devices_agree,
        "findings": list(map(as_data, row.differences)),
    }
